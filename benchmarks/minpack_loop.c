/* Fits four_pl to many data sets with MINPACK's lmder1: exact Jacobian, OpenMP, values only. */
#include <cminpack.h>
#include <math.h>

enum { PARAMETERS = 4, MOST_ROWS = 64 };

typedef struct {
    const double *log_x, *y;
} Data;

/* p is bottom, top, ec50 and hill. A flag of 1 asks for the residuals, and 2 for the Jacobian. */
static int four_pl(void *given, int rows, int size, const double *p, double *residuals,
                   double *jacobian, int stride, int flag) {
    const Data *data = given;
    const double log_ec50 = log(fabs(p[2])), span = p[1] - p[0];
    for (int i = 0; i < rows; i++) {
        const double log_ratio = log_ec50 - data->log_x[i];
        const double share = 1 / (1 + exp(p[3] * log_ratio));
        if (flag == 1) {
            residuals[i] = p[0] + span * share - data->y[i];
        } else {
            const double slope = -span * share * (1 - share);
            jacobian[i] = 1 - share;
            jacobian[i + stride] = share;
            jacobian[i + 2 * stride] = slope * p[3] / p[2];
            jacobian[i + 3 * stride] = slope * log_ratio;
        }
    }
    return 0;
}

/* y is (fits, rows). params is (fits, 4): the starts, which become the answers. */
void fit_all(int fits, int rows, int threads, const double *x, const double *y, double *params) {
    double log_x[MOST_ROWS];
    for (int i = 0; i < rows; i++) log_x[i] = log(x[i]);
#pragma omp parallel for num_threads(threads) schedule(dynamic, 64)
    for (int fit = 0; fit < fits; fit++) {
        enum { WORK = 5 * PARAMETERS + MOST_ROWS };
        double residuals[MOST_ROWS], jacobian[MOST_ROWS * PARAMETERS], work[WORK];
        int pivots[PARAMETERS];
        Data data = {log_x, y + (long)fit * rows};
        lmder1(four_pl, &data, rows, PARAMETERS, params + fit * PARAMETERS, residuals, jacobian,
               rows, sqrt(dpmpar(1)), pivots, work, WORK);
    }
}

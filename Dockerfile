# Any image with Python 3.11 or later and its venv module.
ARG BASE=python:3.13-slim
FROM ${BASE}

# "[cluster]" adds Dask.
ARG EXTRAS=""
ENV PATH=/opt/fitd/bin:$PATH
COPY pyproject.toml constraints.txt README.md /src/
COPY service /src/service
COPY deploy/entrypoint.sh /usr/local/bin/entrypoint

RUN python3 -m venv /opt/fitd \
 && pip install --no-cache-dir --constraint /src/constraints.txt "/src${EXTRAS}" \
 && entrypoint --compile

USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=3s --start-period=10s \
  CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["entrypoint"]
CMD ["fitd", "serve", "--host", "0.0.0.0"]

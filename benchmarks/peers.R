# Loads a matrix of doubles whose last column is y, then prints the value of each line of input.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(arguments[1], character.only = TRUE))
table <- matrix(readBin(arguments[2], "double", file.size(arguments[2]) / 8),
                nrow = as.integer(arguments[3]))
x <- table[, -ncol(table)]
y <- table[, ncol(table)]
set.seed(1)
input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  answer <- tryCatch(sprintf("%.17g", suppressWarnings(eval(parse(text = line)))),
                     error = function(error) "failed")
  cat(answer, "\n")
  flush(stdout())
}

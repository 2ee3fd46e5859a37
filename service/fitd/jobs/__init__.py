"""A file, the columns wanted and the options, as work for the service or the command line."""

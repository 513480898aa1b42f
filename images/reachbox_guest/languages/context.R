# Runs the cells of an R context in one interpreter. `interactive/interpreters.py` describes the two descriptors.
local({
  requests <- file("/dev/fd/201", "r", raw = TRUE)
  answers <- file("/dev/fd/202", "wb", raw = TRUE)
  options(warn = 1)

  # A plot for which the cell opened no device is a figure, and is finished when the cell ends.
  figures <- integer()
  open_figure <- getOption("device")
  options(device = function(...) {
    open_figure(...)
    figures <<- c(figures, grDevices::dev.cur())
  })

  evaluate <- function(path) {
    expressions <- parse(text = readLines(path, warn = FALSE, encoding = "UTF-8"), keep.source = FALSE)
    text <- character()
    for (at in seq_along(expressions)) {
      result <- withVisible(eval(expressions[[at]], globalenv()))
      if (result$visible && at < length(expressions)) print(result$value)
      if (result$visible && at == length(expressions)) text <- utils::capture.output(print(result$value))
    }
    if (length(text)) c("value", paste(text, collapse = "\n"), "", "") else c("done", "", "", "")
  }

  set_variables <- function(names, values) {
    Sys.unsetenv(names[is.na(values)])
    if (any(!is.na(values))) do.call(Sys.setenv, as.list(stats::setNames(values, names)[!is.na(values)]))
  }

  run_cell <- function(path, names, values) {
    before <- vapply(names, Sys.getenv, "", unset = NA_character_)
    set_variables(names, values)
    on.exit({
      set_variables(names, before)
      for (figure in intersect(figures, grDevices::dev.list())) grDevices::dev.off(figure)
      figures <<- integer()
    })
    tryCatch(
      allowInterrupts(evaluate(path)),
      error = function(error) c("error", class(error)[1], conditionMessage(error)[1], as.character(error)[1]),
      interrupt = function(...) c("error", "KeyboardInterrupt", "", "")
    )
  }

  answer <- c("done", "", "", "")
  suspendInterrupts(repeat {
    flush(stdout())
    writeBin(enc2utf8(answer), answers)
    flush(answers)
    request <- readLines(requests, 1)
    if (!length(request)) break
    tryCatch(allowInterrupts(Sys.sleep(0)), interrupt = identity) # one that came too late for the cell before
    answer <- eval(parse(text = request))
  })
})

# Read by R before the script. A plot for which the script opened no device becomes a figure, in place of Rplots.pdf.
local({
  folder <- Sys.getenv("REACHBOX_FIGURES")
  options(device = function(width = 8, height = 6, ...) {
    dir.create(folder, showWarnings = FALSE)
    pages <- file.path(folder, sprintf("%.6f-%%06d.png", as.numeric(Sys.time())))
    grDevices::png(pages, width = width, height = height, units = "in", res = 100)
  })

  # This file has the place of the user's own profile, so it reads that as R would have.
  profiles <- c(Sys.getenv("REACHBOX_R_PROFILE"), ".Rprofile", "~/.Rprofile")
  for (profile in utils::head(profiles[file.exists(profiles)], 1)) source(profile)
})

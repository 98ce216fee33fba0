# `grkernel run` names this file as R's user profile. It loads the package from the sources beside
# it, with no installation, and then reads the profile that it has displaced.
local({
  folder <- dirname(dirname(Sys.getenv("R_PROFILE_USER")))
  profile <- Sys.getenv("GRKERNEL_R_PROFILE")
  Sys.unsetenv(c("R_PROFILE_USER", "GRKERNEL_R_PROFILE"))
  if (nzchar(profile)) Sys.setenv(R_PROFILE_USER = profile)

  # Its parent is base, so that nothing which the script defines can hide what the package uses.
  package <- new.env(parent = baseenv())
  package$.DollarNames <- utils::.DollarNames
  package$str <- utils::str
  for (file in list.files(file.path(folder, "R"), full.names = TRUE)) sys.source(file, package)
  package$the$is_script <- TRUE

  declared <- parseNamespaceFile(basename(folder), dirname(folder))
  for (row in asplit(declared$S3methods, 1L)) {
    registerS3method(row[[1L]], row[[2L]], package[[paste(row[1:2], collapse = ".")]], package)
  }
  attach(mget(declared$exports, package), name = "package:grkernel", warn.conflicts = FALSE)

  profiles <- if (nzchar(profile)) profile else c(".Rprofile", "~/.Rprofile")
  for (file in utils::head(profiles[file.exists(profiles)], 1L)) source(file)
})

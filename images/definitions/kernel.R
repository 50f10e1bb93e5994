# Starts IRkernel, and adds to each execute_reply how the user's variables changed.
# This runs in an environment of its own beneath base, so the user's names neither show it nor
# shadow what it calls. It dispatches on no value's class, and keeps no value alive.

preview_characters <- 120
sampled_elements <- 1000
shown_columns <- 50
budget_seconds <- 0.1

cut_text <- function(text, limit = preview_characters) {
  text <- iconv(enc2utf8(text), "UTF-8", "UTF-8", sub = "?")
  ifelse(!is.na(text) & nchar(text) > limit, paste0(substr(text, 1, limit - 1), "\u2026"), text)
}

is_vector <- function(value) is.atomic(value) || typeof(value) == "list"
count <- function(value) length(unclass(value))
first <- function(value, n) .subset(value, seq_len(min(count(value), n)))
type_of <- function(value) class(value)[[1]]

preview <- function(value) {
  if (is.null(value)) return("NULL")
  if (!is.atomic(value)) return(paste0("<", type_of(value), ">"))
  items <- first(value, 40)
  attributes(items) <- NULL
  text <- if (is.character(items)) {
    encodeString(cut_text(items), quote = "\"")
  } else if (identical(class(value), "factor")) {
    cut_text(.subset(attr(value, "levels"), items))
  } else if (identical(class(value), "Date")) {
    format.Date(.Date(items))
  } else if (is.object(value)) {
    paste0("<", type_of(value), ">")
  } else {
    as.character(if (is.double(items)) signif(items, 7) else items)
  }
  cut_text(paste(text, collapse = " "))
}

# The data of a vector or of a table's columns, without what its elements point to.
size_of <- function(value) {
  if (!is_vector(value)) return(0)
  count(value) * switch(typeof(value), raw = 1, logical = , integer = 4, complex = 16, 8)
}

describe <- function(name, value) {
  kind <- if (is.function(value)) "function" else "value"
  found <- list(name = name, kind = kind, type = type_of(value), preview = preview(value), size = size_of(value))
  if (is.function(value)) {
    found$preview <- cut_text(paste0("function(", paste(names(formals(value)), collapse = ", "), ")"))
  } else if (typeof(value) == "list" && "data.frame" %in% oldClass(value)) {
    shape <- c(.row_names_info(value, 2L), count(value))
    columns <- first(value, shown_columns)
    labels <- cut_text(as.character(names(columns)))
    found$shape <- as.list(shape)
    found$columns <- unname(Map(function(label, column) list(name = label, dtype = type_of(column)), labels, columns))
    found$size <- sum(vapply(unclass(value), size_of, 0))
    found$preview <- cut_text(sprintf("%d rows \u00d7 %d columns: %s", shape[[1]], shape[[2]], paste(labels, collapse = ", ")))
  } else if (is_vector(value) && !is.null(value)) {
    dimensions <- attr(value, "dim", exact = TRUE)
    found$shape <- as.list(unname(if (is.null(dimensions)) count(value) else dimensions))
    if (is.atomic(value)) found$dtype <- typeof(value)
  }
  found
}

# R changes a vector in place when it can, so an address is not enough: both ends count too.
fingerprint <- function(value, depth = 2) {
  address <- rlang::obj_address(value)
  if (!is_vector(value) || depth == 0) return(address)
  n <- count(value)
  limit <- if (is.atomic(value)) sampled_elements else shown_columns %/% 2
  ends <- .subset(value, if (n <= 2 * limit) seq_len(n) else c(seq_len(limit), n - limit + seq_len(limit)))
  content <- if (is.atomic(value)) ends else lapply(ends, fingerprint, depth - 1)
  rlang::hash(list(address, n, attr(value, "dim", exact = TRUE), oldClass(value), content))
}

placeholder <- function(name, type, preview) list(name = name, kind = "value", type = type, preview = preview, size = 0)

# The address and fingerprint of each name, as last reported.
reported <- new.env(parent = emptyenv())

# Returns the description of a name if it changed. Past the budget, only addresses are compared.
examine <- function(name, is_lazy, in_time) {
  is_active <- bindingIsActive(name, globalenv())
  old <- reported[[name]]
  if (is_active || is_lazy) {
    type <- if (is_active) "active binding" else "promise"
    reported[[name]] <- type
    return(if (!identical(old, type)) placeholder(name, type, paste0("<", type, ">")))
  }
  value <- get(name, globalenv(), inherits = FALSE)
  address <- rlang::obj_address(value)
  if (!in_time) {
    if (identical(old[1], address)) return(NULL)
    reported[[name]] <- address
    return(placeholder(name, type_of(value), "\u2026"))
  }
  reported[[name]] <- c(address, fingerprint(value))
  if (identical(old, reported[[name]])) return(NULL)
  c(describe(name, value), if (identical(old, address)) list(refined = TRUE))
}

changes <- function() {
  deadline <- proc.time()[["elapsed"]] + budget_seconds
  names <- setdiff(names(globalenv()), c(".Random.seed", ".pbd_env"))
  removed <- setdiff(names(reported), names)
  rm(list = removed, envir = reported)
  # Those without a fingerprint go first, so that each gets its turn within the budget.
  names <- names[order(vapply(names, function(name) length(reported[[name]]), 0L))]
  lazy <- rlang::env_binding_are_lazy(globalenv(), names)
  set <- lapply(seq_along(names), function(i) {
    tryCatch(
      examine(names[[i]], lazy[[i]], proc.time()[["elapsed"]] < deadline),
      error = function(e) placeholder(names[[i]], "unknown", "\u2026")
    )
  })
  list(set = Filter(Negate(is.null), set), removed = as.list(removed))
}

kernel <- IRkernel:::Kernel$new(connection_file = commandArgs(TRUE)[[1]])
stock_reply <- kernel$new_reply
rlang::env_binding_unlock(as.environment(kernel), "new_reply")
assign("new_reply", envir = as.environment(kernel), function(msg_type, parent_msg) {
  reply <- stock_reply(msg_type, parent_msg)
  if (msg_type == "execute_reply") {
    variables <- tryCatch(suspendInterrupts(suppressWarnings(changes())), error = function(e) NULL)
    if (length(variables$set) + length(variables$removed) > 0) reply$metadata$cellblock <- list(variables = variables)
  }
  reply
})
kernel$run()

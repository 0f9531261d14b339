# The R peers. The protocol is that of harness.py.
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[2]
REPEAT_FOR <- 3

load_array <- function(name) {
  shape <- jsonlite::fromJSON(file.path(folder, "shapes.json"))[[name]]
  values <- readBin(file.path(folder, name), "double", prod(shape))
  if (length(shape) == 2) dim(values) <- shape
  values
}

memory <- function(field) {
  line <- grep(field, readLines("/proc/self/status"), value = TRUE)
  1024 * as.numeric(gsub("\\D", "", line))
}

measure <- function(call) {
  gc()
  cat("5", file = "/proc/self/clear_refs")
  before <- memory("VmRSS")
  times <- c()
  while (sum(times) < REPEAT_FOR) {
    start <- Sys.time()
    result <- call()
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
    if (length(times) == 1) peak <- memory("VmHWM") - before
  }
  list(result = result, seconds = median(if (length(times) > 1) times[-1] else times), peak = peak)
}

# As measure, but NULL if that takes more than `limit` seconds.
within_limit <- function(limit, call) {
  start <- Sys.time()
  setTimeLimit(elapsed = limit)
  on.exit(setTimeLimit())
  tryCatch(measure(call), error = function(problem) {
    if (as.numeric(Sys.time() - start, units = "secs") < 0.99 * limit) stop(problem)
  })
}

answer <- function(package, cost, ...) {
  version <- as.character(packageVersion(package))
  values <- list(version = version, seconds = cost$seconds, peak = cost$peak, ...)
  jsonlite::write_json(values, file.path(folder, "answer.json"), auto_unbox = TRUE, digits = NA)
}

jobs <- list(
  glmnet = function(n_splines) {
    suppressMessages(library(glmnet))
    design <- load_array("design")
    outcome <- load_array("outcome")
    penalty <- as.numeric(seq_len(ncol(design)) > n_splines)
    # glmnet rescales the penalty factors to average one.
    lambda <- load_array("alphas") * mean(penalty)
    cost <- measure(function() {
      glmnet(design, outcome, "binomial",
        lambda = lambda, penalty.factor = penalty, standardize = FALSE
      )
    })
    answer("glmnet", cost, coefs = t(as.matrix(coef(cost$result))))
  },
  glmboost = function(iterations, resamples, timed) {
    suppressMessages(library(mboost))
    design <- cbind(1, load_array("design"))
    colnames(design) <- seq_len(ncol(design))
    outcome <- factor(load_array("outcome"))
    subject <- load_array("subject") + 1
    fit <- function(count) {
      glmboost(design, outcome, family = Binomial(), control = boost_control(mstop = count))
    }
    if (timed == iterations) {
      set.seed(1)
      folds <- cv(rep(1, max(subject)), "bootstrap", resamples)[subject, ]
      cost <- measure(function() cvrisk(fit(iterations), folds, papply = lapply))
    } else {
      cost <- measure(function() fit(1 + timed))
      each <- (cost$seconds - measure(function() fit(1))$seconds) / timed
      cost$seconds <- each * iterations * (resamples + 1)
    }
    answer("mboost", cost)
  },
  glmer = function(points, limit) {
    suppressMessages(library(lme4))
    data <- list(design = load_array("design"), outcome = load_array("outcome"))
    data$cluster <- factor(load_array("cluster")[load_array("subject") + 1])
    # Its quick settings: vcov then needs no numerical Hessian.
    control <- glmerControl(optimizer = "nloptwrap", calc.derivs = FALSE)
    covariates <- tail(seq_len(1 + ncol(data$design)), ncol(load_array("X")))
    cost <- within_limit(limit, function() {
      fit <- glmer(outcome ~ design + (1 | cluster), data, binomial, control, nAGQ = points)
      list(fit = fit, std_error = sqrt(diag(as.matrix(vcov(fit)))))
    })
    if (is.null(cost)) {
      return(answer("lme4", list(seconds = limit, peak = NA), stopped = TRUE))
    }
    fit <- cost$result$fit
    answer("lme4", cost,
      coef = unname(fixef(fit)[covariates]), sd = unname(getME(fit, "theta")),
      std_error = unname(cost$result$std_error[covariates])
    )
  },
  timereg = function(until) {
    suppressMessages(library(timereg))
    data <- list(X = load_array("X"), time = load_array("time"), event = load_array("event"))
    cost <- measure(function() aalen(Surv(time, event) ~ X, data, robust = 0, n.sim = 0))
    steps <- cost$result$cum
    answer("timereg", cost, coef = unname(steps[sum(steps[, 1] <= until), -1]))
  },
  aareg = function(until) {
    library(survival)
    data <- list(X = load_array("X"), time = load_array("time"), event = load_array("event"))
    cost <- measure(function() aareg(Surv(time, event) ~ X, data))
    fit <- cost$result
    answer("survival", cost, coef = unname(colSums(fit$coefficient[fit$times <= until, ])))
  }
)
do.call(jobs[[arguments[1]]], jsonlite::fromJSON(arguments[3]))

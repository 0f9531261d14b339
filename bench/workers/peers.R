# The R peers. The protocol is that of harness.py.
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[2]
REPEAT_FOR <- 0.7
LONG <- 3

read_doubles <- function(name) {
  file <- file.path(folder, name)
  readBin(file, "double", file.size(file) / 8)
}

load_array <- function(name) {
  shape <- jsonlite::fromJSON(file.path(folder, "shapes.json"))[[name]]
  if (!file.exists(file.path(folder, name))) {
    part <- function(end) read_doubles(paste0(name, ".", end))
    return(Matrix::sparseMatrix(
      i = part("indices"), p = part("indptr"), x = part("data"), dims = shape, index1 = FALSE
    ))
  }
  values <- read_doubles(name)
  if (length(shape) == 2) dim(values) <- shape
  values
}

# The person-period table as a data frame, with X's columns as x0, x1, ...
load_frame <- function() {
  X <- load_array("X")[load_array("row") + 1, ]
  colnames(X) <- paste0("x", seq_len(ncol(X)) - 1)
  data.frame(X, period = load_array("period") + 1, outcome = load_array("outcome"))
}

load_survival <- function() survival::Surv(load_array("time"), load_array("event"))

memory <- function(field) {
  line <- grep(field, readLines("/proc/self/status"), value = TRUE)
  1024 * as.numeric(gsub("\\D", "", line))
}

measure <- function(call) {
  gc()
  cat("5", file = "/proc/self/clear_refs")
  before <- memory("VmRSS")
  times <- c()
  while (is.null(times) || (times[1] < LONG && sum(times[-1]) < REPEAT_FOR)) {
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

time_value <- function(package, call, read = identity) {
  cost <- measure(call)
  answer(package, cost, value = as.numeric(read(cost$result)))
}

# A call of glmnet or cv.glmnet that leaves the splines unpenalised.
lasso_call <- function(solve, link, ...) {
  design <- load_array("design")
  outcome <- load_array("outcome")
  penalty <- as.numeric(seq_len(ncol(design)) > ncol(load_array("splines")))
  # glmnet rescales the penalty factors to average one.
  lambda <- load_array("alphas") * mean(penalty)
  family <- if (link == "logit") "binomial" else binomial(link)
  function() {
    solve(design, outcome,
      family = family, lambda = lambda, penalty.factor = penalty, standardize = FALSE, ...
    )
  }
}

smooth_job <- function(fit) {
  function(formula, ...) {
    suppressMessages(library(mgcv))
    data <- load_frame()
    time_value("mgcv", function() fit(as.formula(formula), data), fitted)
  }
}

jobs <- list(
  glmnet = function(link, ...) {
    cost <- measure(lasso_call(glmnet::glmnet, link))
    answer("glmnet", cost, coefs = t(as.matrix(coef(cost$result))))
  },
  coxph = function() {
    X <- load_array("X")
    y <- load_survival()
    cost <- measure(function() survival::coxph(y ~ X))
    answer("survival", cost, coefs = unname(coef(cost$result)))
  },
  cox_path = function() {
    X <- load_array("X")
    y <- load_survival()
    lambda <- load_array("alphas")
    cost <- measure(function() {
      glmnet::glmnet(X, y, family = "cox", lambda = lambda, standardize = FALSE)
    })
    answer("glmnet", cost, coefs = t(as.matrix(coef(cost$result))))
  },
  cv.glmnet = function() {
    folds <- load_array("fold")[load_array("row") + 1] + 1
    call <- lasso_call(glmnet::cv.glmnet, "logit", foldid = folds)
    time_value("glmnet", call, function(fit) which.min(fit$cvm) - 1)
  },
  glm.fit = function(link) {
    design <- cbind(1, load_array("design"))
    outcome <- load_array("outcome")
    time_value("stats", function() glm.fit(design, outcome, family = binomial(link)), deviance)
  },
  glm = function(formula) {
    data <- load_frame()
    data$x0 <- factor(data$x0)
    data$splines <- load_array("splines")[data$period, ]
    formula <- as.formula(paste("outcome ~ splines +", formula))
    time_value("stats", function() summary(glm(formula, binomial, data)), deviance)
  },
  gam = smooth_job(function(formula, data) gam(formula, binomial, data, method = "REML")),
  bam = smooth_job(function(formula, data) bam(formula, binomial, data, discrete = TRUE)),
  gamboost = function(formula, iterations) {
    suppressMessages(library(mboost))
    data <- load_frame()
    data$outcome <- factor(data$outcome)
    control <- boost_control(mstop = iterations)
    time_value(
      "mboost",
      function() gamboost(as.formula(formula), data, family = Binomial(), control = control),
      function(fit) predict(fit, type = "response")
    )
  },
  concordancefit = function(method) {
    y <- load_survival()
    risk <- load_array("risk")
    weight <- c(harrell = "n", uno = "n/G2")[[method]]
    time_value("survival", function() {
      survival::concordancefit(y, risk, timewt = weight, reverse = TRUE, std.err = FALSE)
    }, function(fit) fit$concordance)
  },
  survfit = function() {
    y <- load_survival()
    time_value("survival", function() survival::survfit(y ~ 1), function(fit) fit$surv)
  },
  glmboost = function(iterations, resamples, timed) {
    suppressMessages(library(mboost))
    design <- cbind(1, load_array("design"))
    colnames(design) <- seq_len(ncol(design))
    outcome <- factor(load_array("outcome"))
    subject <- load_array("row") + 1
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
    data$cluster <- factor(load_array("cluster")[load_array("row") + 1])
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

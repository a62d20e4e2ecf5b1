# Writes R's answers on duckmine's demo tables to answers/. Run `Rscript answers.R` in this folder, with duckmine on the PATH.
# The stored answers are those of R 4.5.3, with arules 1.7.14, DMwR 0.4.1 and rpart 4.1.27.

demo <- function(name) {
  query <- sprintf("FROM duckmine_demo('%s')", name)
  lines <- system2("duckmine", c("shell", "-csv", "-nullvalue", "NA", "-c", shQuote(query)), stdout = TRUE)
  read.csv(text = lines, stringsAsFactors = TRUE)
}

store <- function(name, ...) {
  write.csv(data.frame(...), file.path("answers", paste0(name, ".csv")), row.names = FALSE, na = "")
}

customers <- demo("customers")
orders <- demo("orders")
ponds <- demo("ponds")
complete_ponds <- na.omit(ponds)

# k-means, from clusters that cut across the true ones
points <- scale(customers[c("age", "income", "visits", "spend")])
start <- rowsum(points, customers$region) / as.vector(table(customers$region))
fit <- kmeans(points, start, iter.max = 300, algorithm = "Lloyd")
set.seed(1)
best <- kmeans(points, 4, iter.max = 300, nstart = 50)
store("kmeans_from_regions", size = fit$size, sse = fit$withinss)
store("kmeans_best", size = best$size, sse = best$withinss)

# Linkages and the local outlier factor
sample <- complete_ponds[complete_ponds$id <= 60, ]
points <- scale(sample[c("ph", "oxygen", "chloride", "phosphate")])
merges <- function(method) {
  is_squared <- method %in% c("centroid", "median")
  tree <- hclust(if (is_squared) dist(points)^2 else dist(points), method)
  data.frame(method, step = seq_along(tree$height), height = if (is_squared) sqrt(tree$height) else tree$height)
}
methods <- c("single", "complete", "average", "mcquitty", "centroid", "median", "ward.D", "ward.D2")
store("linkages", do.call(rbind, lapply(methods, merges)))
store("lof", id = sample$id, lof = DMwR::lofactor(points, 5))

# Rules
suppressMessages(library(arules))
baskets <- as(split(as.character(orders$product), orders$order_id), "transactions")
rules <- apriori(baskets, list(support = 0.03, confidence = 0.6, minlen = 2), control = list(verbose = FALSE))
side <- function(items) sapply(as(items, "list"), function(names) paste(sort(names, method = "radix"), collapse = "|"))
store("rules", antecedent = side(lhs(rules)), consequent = side(rhs(rules)), quality(rules)[c("count", "confidence", "lift")])

# Regressions
terms <- function(model, fit) {
  table <- unname(coef(summary(fit)))
  data.frame(model, term = names(coef(fit)), estimate = table[, 1], std_error = table[, 2], p_value = table[, 4])
}
linear <- lm(algae ~ . - id, complete_ponds)
exact <- glm.control(epsilon = 1e-14)
logistic <- glm(churned == "true" ~ age + income + visits + region, binomial, customers, control = exact)
store("regressions", rbind(terms("linear", linear), terms("stepwise", step(linear, trace = 0)), terms("logistic", logistic)))

# Trees. The ponds have missing values, which go by surrogate splits.
nodes <- function(model, tree) {
  data.frame(model, node = rownames(tree$frame), size = tree$frame$n, is_leaf = tree$frame$var == "<leaf>")
}
regression <- rpart::rpart(algae ~ ., ponds[-1], xval = 0)
classification <- rpart::rpart(region ~ age + income + visits + spend, customers, xval = 0, cp = 0.003)
store("tree_nodes", rbind(nodes("regression", regression), nodes("classification", classification)))
store("tree_predictions", id = ponds$id, prediction = predict(regression, ponds))

# Imputation
readings <- ponds[c("ph", "oxygen", "chloride", "orthophosphate", "phosphate")]
is_filled <- !complete.cases(readings)
store("imputation", id = ponds$id[is_filled], DMwR::knnImputation(readings, k = 10)[is_filled, ])

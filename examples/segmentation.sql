-- # Who are the customers?
--
-- A shop knows the age, income and number of visits of 2,000 customers. This study sorts them into segments, checks
-- that the segments are real, and finds the one that is leaving.
CREATE OR REPLACE TEMP TABLE customers AS FROM duckmine_demo('customers');

FROM customers ORDER BY id LIMIT 5;

-- ## How many segments?
--
-- Income runs to six figures and visits to two, so the features are standardized first; otherwise income alone would
-- decide. The sum of squared errors falls with every added cluster, but slowly once the real ones are found. The
-- silhouette is highest where the clusters are best separated.
CREATE OR REPLACE TEMP TABLE choices AS
FROM choose_k('customers', ['age', 'income', 'visits'], max_k := 8, standardize := true);

SELECT k, round(sse) AS sse, round(silhouette, 3) AS silhouette, best FROM choices ORDER BY k;

-- The elbow of the curve marks the last cluster that was worth adding.
FROM plot_line('choices', 'k', 'sse', title := 'Sum of squared errors');

-- ## The segments
--
-- Both measures point to four. k-means gives each customer a cluster, numbered from the largest.
CREATE OR REPLACE TEMP TABLE segments AS
FROM kmeans('customers', ['age', 'income', 'visits'], k := 4, standardize := true);

SELECT cluster, count(*) AS customers, round(avg(age)) AS age, round(avg(income), -2) AS income,
       round(avg(visits), 1) AS visits
FROM segments GROUP BY cluster ORDER BY cluster;

-- Age and income alone show the four apart.
FROM plot_scatter('segments', 'age', 'income', color := 'cluster', title := 'Four segments');

-- A profile compares each segment with all customers, also on columns that played no part in the clustering. These are
-- the three traits in which each one differs most, in standard deviations.
SELECT cluster, feature, level, round(mean, 2) AS mean, round(overall, 2) AS overall, round(z, 2) AS z
FROM cluster_profile('segments', ['age', 'income', 'visits', 'spend', 'member', 'region'], 'cluster')
QUALIFY row_number() OVER (PARTITION BY cluster ORDER BY abs(z) DESC) <= 3
ORDER BY cluster, abs(z) DESC;

-- ## Are they real?
--
-- A customer's silhouette is near 1 deep inside a segment, near 0 on a border, and negative when another segment is
-- nearer on average. Few customers here are on a border.
SELECT cluster, round(avg(silhouette), 2) AS silhouette, count(*) FILTER (silhouette < 0.2) AS on_a_border
FROM silhouette('segments', ['age', 'income', 'visits'], 'cluster', standardize := true)
GROUP BY cluster ORDER BY cluster;

-- A second method agrees. Hierarchical clustering merges the customers pair by pair, and its last three merges are
-- far higher than the rest.
WITH tree AS (FROM hclust_tree('customers', ['age', 'income', 'visits'], 'id', standardize := true))
FROM plot_dendrogram('tree', k := 4, title := 'Ward''s linkage');

-- Two principal components keep most of the variance of the three features. The first mixes age with visits, and the
-- second is mostly income.
SELECT component, feature, round(loading, 2) AS loading, round(variance_share, 2) AS variance_share
FROM pca_loadings('segments', ['age', 'income', 'visits'], standardize := true);

-- ## Which segment needs attention?
--
-- The clustering never saw who left, yet the segments differ widely in it. The young customers who seldom visit are the
-- likeliest to go.
SELECT cluster, round(avg(age)) AS age, round(avg(churned::INTEGER), 2) AS share_churned,
       round(sum(spend) FILTER (churned)) AS spend_lost
FROM segments GROUP BY cluster ORDER BY share_churned DESC;

-- Segment 2 also spends the least, so its churn costs about as much as that of the smaller segment 4.
FROM plot_box('segments', 'spend', category := 'cluster', title := 'Spend in each segment');

-- A pair's reasons, from the level of agreement and the weight of each feature.
list_transform(answers.levels, lambda __duckmine_level, __duckmine_place: {
    feature: $features[__duckmine_place],
    agrees: $names[__duckmine_level + 1],
    weight: round(answers.weights[__duckmine_place]::DOUBLE, 2)
})

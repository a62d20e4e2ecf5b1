-- The chance that a hit outscores a miss, with ties counting half. An aggregate, over rows of hits that tie.
sum(tied_hits * (lower_misses + tied_misses::DOUBLE / 2)) / nullif(sum(tied_hits)::DOUBLE * any_value(misses), 0)

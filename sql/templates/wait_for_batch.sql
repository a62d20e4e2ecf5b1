-- list_reduce looks for an interrupt at every member of its list, and at the clock once in 256 members. So the innermost
-- loop only counts. The other two give half an hour of polls, and end quickly once the batch has.
list_reduce(range(300), lambda __duckmine_outer, __duckmine_i: CASE WHEN __duckmine_outer THEN
    list_reduce(range(300), lambda __duckmine_inner, __duckmine_j: CASE WHEN __duckmine_inner THEN
        list_reduce(range(32), lambda __duckmine_is_running, __duckmine_k: __duckmine_is_running, $is_running($ticket))
    END, true)
END, true)

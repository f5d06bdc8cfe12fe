"""Random graphs with random options, and the promises that optimizing them must keep.

    growing, models   make valid models, from nothing or from the examples of patterns
    selections        makes models of whose last tensor only a part is read
    habits            writes them as exporters do, with stale and misnamed declarations too
    options           chooses what to ask of `optimize`
    cases             puts these together, from a seed
    inputs            makes the inputs that a case must take
    runtime, trial    run a source and its result side by side
    promises          optimizes a case, and says what is wrong
    surgery           does that for the options that change the inputs or outputs
    batches           makes models of views and operators along axes, in which a batch is easily lost
    declarations      checks what a result declares
    excuses           lists the differences that are not ours
    old_runtime       adds those of an older onnxruntime
    judge             does that in a process that may crash, and keeps the counts
    shrinking         makes a failing case small

tests/api/test_random_graphs.py is the short run, and tests/random_graphs.py the long one.
"""

"""Target-aware conversion, under upstream's pass names and attributes.

    annotate -> raise subgraphs -> fold constants -> alternatives -> costs -> pick -> inline

In `device_specs`, a name stands for upstream's constants; `convert` passes the real targets.
"""

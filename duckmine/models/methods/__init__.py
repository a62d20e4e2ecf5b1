"""The methods of `train`. Each subclass of `Method` in this folder that has a `name` is one."""

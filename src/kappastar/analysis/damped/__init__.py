"""Quick brackets for H = C + λI, where C is known only through products and λ takes many values.

An audit needs a dozen brackets of each layer, in less time than one full search takes.
"""

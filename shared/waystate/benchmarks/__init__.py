"""The environments that come with waystate: public benchmarks, text games and three small worlds."""

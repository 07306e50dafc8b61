# WebShop's 500 test goals. Without its data, the run says how to get it.
env: webshop
data: ../../data/webshop
split: test
episodes: 500

"""WebShop: buying a described product in a simulated shop."""

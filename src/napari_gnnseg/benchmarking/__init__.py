"""Reading the public benchmark data sets, and scoring labels against them."""

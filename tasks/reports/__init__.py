"""Technical reports, rosters, student and rater pages, and the item statistics behind them."""

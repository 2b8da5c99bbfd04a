"""Jobs that continue series: their plan, their windows, and their backtest."""

"""From samples to a verdict: time series, intervals and the decision rule. Nothing here touches a file."""

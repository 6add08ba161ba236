"""Error rates and translation metrics, with confidence intervals. Start at `evaluation.score_files`."""

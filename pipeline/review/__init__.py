"""The page on which a person checks drafts or an audit's doubts, and the dataset that their decisions make."""

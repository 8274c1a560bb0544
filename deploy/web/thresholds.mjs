// A detector's score threshold for each class.

/** Returns the fitted `thresholds`, or else the `score_threshold` that a user has set in their place. */
export function classThresholds(post) {
  return post.thresholds && post.score_threshold === post.fitted_threshold ? post.thresholds : post.classes.map(() => post.score_threshold);
}

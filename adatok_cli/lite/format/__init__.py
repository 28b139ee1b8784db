"""What any reader must do: syntax, prediction, transforms, filters and priors. Integers only."""

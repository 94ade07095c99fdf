"""What any correct scheduler may do: properties of a trace, given the Layout."""

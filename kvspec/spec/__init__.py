"""The vocabulary that every other part speaks. Standard library only: engine workers import it too."""

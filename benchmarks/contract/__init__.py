"""The contract: rules that every task must satisfy, so that its scores are reliable."""

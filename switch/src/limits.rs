//! Every limit of the switch, in one place. docs/limits.md gives them as a table.

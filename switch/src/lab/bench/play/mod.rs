//! Plays a traffic profile against the switch.

pub mod outcome;

//! Tools for trying out and measuring the switch.

pub mod bed;

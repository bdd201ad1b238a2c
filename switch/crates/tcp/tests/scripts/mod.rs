//! Scripted exchanges with one endpoint, for each state and each rule of the RFCs. [`harness`] explains the notation.
//! A section number without an RFC refers to the one that its module names.

mod accepting;
mod acknowledging;
mod arbitrary;
mod blind;
mod buffers;
mod closing;
mod congestion;
mod cookies;
mod dialling;
mod harness;
mod new_reno;
mod options;
mod paths;
mod receiving;
mod sack_recovery;
mod sack_reports;
mod sending;
mod timeouts;
mod timestamps;

//! Tests the TCP from outside, in memory and in virtual time. Segments are encoded and decoded with etherparse, so
//! that a mistake in the crate's own codec cannot cancel itself out.

mod scripts;
mod simulation;
mod support;

//! End-to-end scenarios: the real binary, ordinary kernel TCP clients, and bytes written out by hand.
//!
//! Nearly all run twice, as `name::kernel` on loopback without privileges and as `name::xdp` on the test bed.

#[macro_use]
mod harness;
#[path = "../privileged/mod.rs"]
mod privileged;

mod admin;
mod alternates;
mod archive;
mod batap;
mod bypass;
mod cluster;
mod codings;
mod compatibility;
mod console;
mod controls;
mod copies;
mod dialling;
mod doctor;
mod draining;
mod floating;
mod floods;
mod forms;
mod framing;
mod interfaces;
mod journal;
mod lifecycle;
mod links;
mod loops;
mod memory;
mod network;
mod night_shift;
mod orders;
mod packaging;
mod paths;
mod planning;
mod pressure;
mod privileges;
mod queue_admin;
mod reload;
mod route_tables;
mod routing;
mod sending;
mod service;
mod sessions;
mod silence;
mod tls;
mod trace;
mod two_hubs;
mod udp;
mod unit;
mod unresponsive;
mod wide_groups;

//! What a running switch says of itself. The field names are part of the interface.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use matip_net::xdp::attachment::AppliedSettings;
use matip_net::xdp::program::Verdicts;
use serde::Serialize;
use utoipa::ToSchema;

pub type Counts = BTreeMap<&'static str, u64>;

#[derive(Serialize, ToSchema)]
pub struct SwitchReport {
    /// Summed over the workers.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub counters: Counts,
    /// Empty without a UDP listener.
    #[serde(skip_serializing_if = "Counts::is_empty")]
    #[schema(value_type = BTreeMap<String, u64>)]
    pub udp: Counts,
    pub workers: Vec<Worker>,
    pub listeners: Vec<Listener>,
    pub interfaces: Vec<Interface>,
}

#[derive(Serialize, ToSchema)]
pub struct Worker {
    pub core: usize,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub counters: Counts,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct Listener {
    pub name: String,
    #[schema(value_type = String)]
    pub address: SocketAddr,
    pub transport: &'static str,
    pub backend: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct Interface {
    pub name: String,
    pub driver: String,
    pub mode: String,
    #[schema(value_type = Object)]
    pub controls: AppliedSettings,
    pub queues: Vec<Queue>,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub verdicts: Verdicts,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub counters: Counts,
}

/// A receive queue, and the core of the worker that serves it.
#[derive(Clone, Serialize, ToSchema)]
#[schema(as = ReceiveQueue)]
pub struct Queue {
    /// The NIC, which may be underneath the interface.
    pub device: String,
    pub queue: u32,
    pub core: usize,
}

pub fn sum<'a>(parts: impl Iterator<Item = &'a Counts>) -> Counts {
    let mut sum = Counts::new();
    for (name, count) in parts.flatten() {
        *sum.entry(name).or_default() += count;
    }
    sum
}

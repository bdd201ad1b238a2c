//! Times every feature on a small and a large input, so that a costly one, or one that grows worse than linearly, stands out.
//!
//! Run it with `cargo bench --bench features [-- FEATURE...]`. docs/performance.md gives the method and the figures.

mod client;
#[path = "../rig/cluster.rs"]
mod cluster;
mod cost;
mod hub;
mod operator;
#[expect(dead_code, reason = "this benchmark reads its own arguments")]
#[path = "../backlog/peers.rs"]
mod peers;
mod relay;
mod table;
mod tls;
mod udp;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use self::table::Table;

#[derive(Parser)]
struct Args {
    /// The features to time [default: all]
    features: Vec<Feature>,
    /// Time this binary, such as an earlier release
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_matip-under-bench"))]
    matip: PathBuf,
    /// Cargo passes this to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Feature {
    Long,
    FanOut,
    Copies,
    Tls,
    Ebcdic,
    Udp,
    Replication,
    Drain,
    Reload,
    Search,
    Export,
    Queue,
    // ext4 without a journal is slow to make files for a while after many were removed, as those of `send` are.
    Recv,
    Send,
}

fn main() -> Result<()> {
    let Args { features, matip, .. } = Args::parse();
    let matip = &matip.canonicalize().with_context(|| format!("cannot find {}", matip.display()))?;
    let table = &mut Table::begin();
    let plain = &relay::plain(matip, table)?;
    for feature in if features.is_empty() { Feature::value_variants() } else { &features } {
        table.feature = feature.to_possible_value().expect("no feature is hidden").get_name().into();
        match feature {
            Feature::Long => relay::long(matip, plain, table),
            Feature::FanOut => relay::fan_out(matip, plain, table),
            Feature::Copies => relay::copies(matip, plain, table),
            Feature::Tls => relay::tls(matip, plain, table),
            Feature::Ebcdic => relay::ebcdic(matip, plain, table),
            Feature::Udp => udp::udp(matip, plain, table),
            Feature::Replication => relay::replication(matip, plain, table),
            Feature::Drain => relay::drain(matip, plain, table),
            Feature::Reload => operator::reload(matip, table),
            Feature::Search => operator::search(matip, plain, table),
            Feature::Export => operator::export(matip, plain, table),
            Feature::Queue => operator::queue(matip, plain, table),
            Feature::Recv => client::recv(matip, plain, table),
            Feature::Send => client::send(matip, plain, table),
        }
        .with_context(|| format!("cannot time `{}`", table.feature))?;
    }
    Ok(())
}

//! Limits the rate of new connections from a source, and samples what is dropped for the log.

use aya_ebpf::helpers::generated::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap, Queue};

use crate::SET_BY_LOADER;
use crate::keys::{Address, Endpoint, SAMPLES_PER_SECOND, Sample, Verdict};

const SECOND: u64 = 1_000_000_000;

/// The nanoseconds that a new connection costs its source, or 0 for no limit.
#[map]
static CONNECTION_COST: Array<u64> = Array::with_max_entries(1, 0);
/// By source, the time up to which it has used its allowance.
#[map]
static SOURCES: LruHashMap<Address, u64> = LruHashMap::with_max_entries(SET_BY_LOADER, 0);
/// The same for the samples of each verdict, so that a flood of one kind does not hide the other.
#[map]
static SAMPLED: Array<u64> = Array::with_max_entries(Verdict::COUNT, 0);
#[map]
static SAMPLES: Queue<Sample> = Queue::with_max_entries(4 * SAMPLES_PER_SECOND, 0);

#[inline(always)]
pub fn may_connect(source: &Address) -> bool {
    let Some(&cost @ 1..) = CONNECTION_COST.get(0) else { return true };
    match SOURCES.get_ptr_mut(source) {
        Some(used_until) => spend(used_until, cost),
        None => {
            // A source that cannot be entered goes unlimited, rather than unserved.
            let _ = SOURCES.insert(source, now() + cost, 0);
            true
        }
    }
}

/// Returns `verdict`.
#[inline(always)]
pub fn sample(source: Endpoint, verdict: Verdict) -> Verdict {
    let cost = SECOND / u64::from(SAMPLES_PER_SECOND);
    if SAMPLED.get_ptr_mut(verdict as u32).is_some_and(|used_until| spend(used_until, cost)) {
        // A full queue loses the sample, and the verdict is still counted.
        let _ = SAMPLES.push(Sample { source, verdict: verdict as u16 }, 0);
    }
    verdict
}

/// A token bucket that holds a second's worth, kept as one number.
#[inline(always)]
fn spend(used_until: *mut u64, cost: u64) -> bool {
    let now = now();
    // SAFETY: the kernel keeps a map's value alive until the program's run ends. CPUs that race for it can only
    // each spend the same token.
    let after = unsafe { used_until.read_volatile() }.max(now) + cost;
    let is_covered = after <= now + SECOND;
    if is_covered {
        // SAFETY: as above.
        unsafe { used_until.write_volatile(after) };
    }
    is_covered
}

#[inline(always)]
fn now() -> u64 {
    // SAFETY: the helper takes no arguments, and XDP programs may call it.
    unsafe { bpf_ktime_get_ns() }
}

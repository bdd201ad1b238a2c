//! An unnamed network namespace. Only descriptors, sockets and processes keep it alive, so the kernel removes it and
//! its interfaces even if its creator is killed.

#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::{io, panic, thread};

use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

#[derive(Clone, Debug)]
pub struct Namespace(Arc<File>);

impl Namespace {
    pub fn new() -> io::Result<Self> {
        on_own_thread(|| {
            // SAFETY: only the network namespace is unshared; the table of descriptors stays common.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
            Ok(Self(Arc::new(File::open("/proc/thread-self/ns/net")?)))
        })
    }

    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_own_thread(|| {
            self.enter().expect("whoever may make a namespace may enter it");
            work()
        })
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let (namespace, parent) = (self.clone(), getpid());
        let prepare = move || {
            namespace.enter()?;
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // If the parent died before the death signal was set, no signal will come.
            if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
        };
        let mut command = Command::new(program);
        // SAFETY: `prepare` makes system calls only; it neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };
        command
    }

    /// Sets a value under /proc/sys/net if possible. A kernel may lack the setting, and a container may forbid it.
    pub fn tune(&self, setting: &str, value: &str) {
        if let Err(error) = self.run(|| std::fs::write(format!("/proc/sys/net/{setting}"), value)) {
            tracing::debug!("the test bed goes without {setting} = {value}: {error}");
        }
    }

    fn enter(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(self.as_fd(), Some(LinkNameSpaceType::Network))?)
    }
}

impl AsFd for Namespace {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Entering a namespace changes the current thread, so `work` gets a thread of its own.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|payload| panic::resume_unwind(payload))
}

//! The calling thread's CPU affinity mask.

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// One more than the highest CPU number that a mask can hold.
pub(crate) const CPU_LIMIT: usize = CpuSet::MAX_CPU;

/// The CPUs that this thread may run on, in ascending order. The kernel has already left out those
/// that are offline or outside the cgroup's cpuset.
pub(crate) fn allowed_cpus() -> io::Result<Vec<usize>> {
    let mask = sched_getaffinity(None)?;
    Ok((0..CPU_LIMIT).filter(|&cpu| mask.is_set(cpu)).collect())
}

/// Confines the calling thread, and any thread that it starts later, to `cpu`.
pub fn pin_current_thread(cpu: usize) -> io::Result<()> {
    if cpu >= CPU_LIMIT {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("there is no CPU {cpu}"),
        ));
    }
    let mut mask = CpuSet::new();
    mask.set(cpu);
    Ok(sched_setaffinity(None, &mask)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pinning_confines_only_the_calling_thread() {
        let before = allowed_cpus().unwrap();
        let cpu = *before.last().unwrap();
        let pinned =
            std::thread::spawn(move || pin_current_thread(cpu).and_then(|()| allowed_cpus()));
        assert_eq!(pinned.join().unwrap().unwrap(), [cpu]);
        assert_eq!(allowed_cpus().unwrap(), before);
    }

    #[test]
    fn a_cpu_beyond_any_mask_is_an_error() {
        let error = pin_current_thread(usize::MAX).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
    }
}

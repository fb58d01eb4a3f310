//! Tests against real parts. Where a part is missing, its tests are ignored, and fail in CI.

#[path = "../support/mod.rs"]
mod support;

mod acceptance;
mod browser;
mod cargo;
mod debugging;
mod hangs;
mod imports;
mod launchers;
mod libfabric;
mod machine;
mod manual;
mod measuring;
mod monitoring;
mod nccl;
mod rdma;
mod readers;
mod release;
mod slurm;
mod ssh;
mod ssh_agreement;
mod ssh_faults;
mod sweeps;

use std::path::Path;
use std::process::Command;

use libtest_mimic::{Arguments, Completion, Trial};

/// Makes a trial of each function, for the programs that it needs. CI may lack one that ends in `?`.
#[macro_export]
macro_rules! trials {
    ($($needs:expr => $($test:ident),+;)+) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            vec![$($($crate::trial(concat!(module_path!(), "::", stringify!($test)), &$needs, $test)),+),+]
        }
    };
}

fn trial(name: &str, needs: &[&str], test: fn()) -> Trial {
    let missing = needs.iter().find(|need| !is_present(need.trim_end_matches('?'))).map(|need| format!("needs {need}"));
    Trial::ignorable_test(name.trim_start_matches("real::"), move || match missing {
        Some(reason) if std::env::var_os("CI").is_some() && !reason.ends_with('?') => Err(reason.into()),
        Some(reason) => Ok(Completion::ignored_with(reason.trim_end_matches('?'))),
        None => {
            test();
            Ok(Completion::Completed)
        }
    })
}

fn main() -> std::process::ExitCode {
    let trials = [
        rdma::trials(),
        acceptance::trials(),
        browser::trials(),
        cargo::trials(),
        debugging::trials(),
        hangs::trials(),
        monitoring::trials(),
        imports::trials(),
        launchers::trials(),
        libfabric::trials(),
        machine::trials(),
        manual::trials(),
        measuring::trials(),
        nccl::trials(),
        sweeps::trials(),
        readers::trials(),
        release::trials(),
        slurm::trials(),
        ssh::trials(),
        ssh_agreement::trials(),
        ssh_faults::trials(),
    ];
    let mut arguments = Arguments::from_args();
    // Most of these tests wait for a daemon or a time limit. The lab's guest needs a core to itself.
    if !is_present("rdma-lab") {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        arguments.test_threads.get_or_insert(cores + 1);
    }
    libtest_mimic::run(&arguments, trials.into_iter().flatten().collect()).exit_code()
}

fn is_present(need: &str) -> bool {
    match need {
        "root" => nix::unistd::geteuid().is_root(),
        "freezer" => nix::unistd::access(machine::FREEZER, nix::unistd::AccessFlags::W_OK).is_ok(),
        "cores" => {
            std::fs::read_to_string("/proc/sys/kernel/core_pattern").is_ok_and(|pattern| pattern.starts_with("core"))
        }
        "fuse" => std::fs::File::options().read(true).write(true).open("/dev/fuse").is_ok(),
        "NVIDIA_WHEELS" | "OLD_SYSROOT" | "RELEASE" => std::env::var_os(need).is_some(),
        "verbs.h" => Path::new("/usr/include/infiniband/verbs.h").exists(),
        // The guest shares this machine's /usr.
        "rdma-lab" => {
            cfg!(target_arch = "x86_64")
                && Path::new("/etc/libibverbs.d/rxe.driver").exists()
                && Path::new("/etc/iproute2").exists()
                && ["apt-get", "rdma", "xz", "zstd"].into_iter().all(is_present)
                && std::env::var_os("CI").or(std::env::var_os("RDMA_LAB")).is_some()
        }
        "namespaces" => support::network::can_make_namespaces(),
        "prometheus_client" => {
            let import = Command::new("/usr/bin/python3").args(["-c", "import prometheus_client"]).output();
            import.is_ok_and(|ran| ran.status.success())
        }
        // As root, sshd needs this directory, which the system's service would have made.
        "sshd" => {
            support::find_program(need).is_some()
                && (!is_present("root") || std::fs::create_dir_all("/run/sshd").is_ok())
        }
        program => support::find_program(program).is_some(),
    }
}

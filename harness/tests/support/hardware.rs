//! Stand-ins for hardware.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::{REPOSITORY, Sandbox, succeed};

// Built below as libraries of their own. Naming them here puts them under rustfmt and clippy.
#[cfg(clippy)]
#[allow(clippy::duplicate_mod, reason = "each library has its own copy of the settings")]
#[path = "stand_ins/cuda.rs"]
mod cuda;
#[cfg(clippy)]
#[allow(clippy::duplicate_mod, reason = "each library has its own copy of the settings")]
#[path = "stand_ins/nccl.rs"]
mod nccl;
#[cfg(clippy)]
#[allow(clippy::duplicate_mod, reason = "each library has its own copy of the settings")]
#[path = "stand_ins/nvml.rs"]
mod nvml;
#[cfg(clippy)]
#[allow(clippy::duplicate_mod, reason = "each library has its own copy of the settings")]
#[path = "stand_ins/verbs.rs"]
mod verbs;

static LIBRARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-ins");
    std::fs::create_dir_all(&directory).unwrap();
    let scratch = tempfile::tempdir_in(&directory).unwrap();
    let sources = format!("{REPOSITORY}/harness/tests/support/stand_ins");
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    let last_change = std::fs::read_dir(&sources).unwrap().filter_map(|file| modified(&file.unwrap().path())).max();
    // The loader does not find NCCL by this name, so only the tests that ask for it have it.
    let libraries =
        [("nvml", "libnvidia-ml.so.1"), ("cuda", "libcuda.so"), ("verbs", "libibverbs.so.1"), ("nccl", "nccl.so")];
    for (source, library) in libraries {
        // Under nextest each test is a process, and must not build them again.
        if modified(&directory.join(library)) > last_change {
            continue;
        }
        let source = format!("{sources}/{source}.rs");
        let built = scratch.path().join(library);
        succeed(
            std::process::Command::new("rustc")
                .args(["--edition=2024", "--crate-type=cdylib", "-Copt-level=1", &source, "-o"])
                .arg(&built),
        );
        std::fs::rename(built, directory.join(library)).unwrap();
    }
    directory
});

/// An RDMA card with one port, below a PCIe switch of its own.
pub struct Card {
    pub name: String,
    pub slot: usize,
    pub state: &'static str,
    pub physical_state: &'static str,
    pub link_layer: &'static str,
    pub rate: u32,
    pub lanes: u32,
    /// That of the link between the switch and the CPU, in GT/s.
    pub uplink_speed: u32,
    pub has_verbs: bool,
}

impl Card {
    pub fn rail(slot: usize) -> Self {
        Self {
            name: format!("mlx5_{slot}"),
            slot,
            state: "4: ACTIVE",
            physical_state: "5: LinkUp",
            link_layer: "InfiniBand",
            rate: 400,
            lanes: 16,
            uplink_speed: 32,
            has_verbs: true,
        }
    }
}

impl Sandbox {
    /// Adds a root port, a switch and a device to a host, and returns the device's folder.
    pub fn add_pci_device(&self, host: &str, slot: usize, [lanes, uplink_speed]: [u32; 2], driver: &str) -> String {
        let root = 0x10 + 4 * slot;
        let mut folder = format!("{host}/sys/devices/pci0000:{root:02x}");
        for (bus, (lanes, speed)) in (root..).zip([(16, uplink_speed), (16, uplink_speed), (lanes, 32), (lanes, 32)]) {
            let address = format!("0000:{bus:02x}:00.0");
            folder += &format!("/{address}");
            self.write(&format!("{folder}/current_link_width"), lanes.to_string());
            self.write(&format!("{folder}/current_link_speed"), format!("{speed}.0 GT/s PCIe"));
            self.link(&format!("{host}/sys/bus/pci/devices/{address}"), &folder);
        }
        self.link(&format!("{folder}/driver"), driver);
        folder
    }

    pub fn add_card(&self, host: &str, card: &Card) {
        let device = self.add_pci_device(host, card.slot, [card.lanes, card.uplink_speed], "mlx5_core");
        let folder = format!("sys/class/infiniband/{}", card.name);
        self.link(&format!("{host}/{folder}/device"), &device);
        self.add_port(host, card);
    }

    /// Adds a card's own files, which say nothing of its place.
    fn add_port(&self, host: &str, card: &Card) {
        let folder = format!("sys/class/infiniband/{}", card.name);
        let files = [
            ("board_id", "MT_838"),
            ("fw_ver", "28.41.1000"),
            ("ports/1/state", card.state),
            ("ports/1/phys_state", card.physical_state),
            ("ports/1/rate", &format!("{} Gb/sec (4X NDR)", card.rate)),
            ("ports/1/link_layer", card.link_layer),
            ("ports/1/gids/0", "fe80:0000:0000:0000:0002:c903:0000:0001"),
        ];
        for (file, text) in files {
            self.on_host(host, &format!("{folder}/{file}"), text);
        }
        let counters = "link_downed symbol_error link_error_recovery port_rcv_errors local_link_integrity_errors \
                        excessive_buffer_overrun_errors port_xmit_wait";
        for counter in counters.split(' ') {
            self.on_host(host, &format!("{folder}/ports/1/counters/{counter}"), "3");
        }
        if card.has_verbs {
            self.on_host(host, &format!("sys/class/infiniband_verbs/uverbs{}/ibdev", card.slot), &card.name);
        }
    }

    pub fn link(&self, name: &str, target: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(self.path(target), self.path(name)).unwrap();
    }

    /// Gives the sandbox NVML, a CUDA driver, libibverbs and an empty sysfs.
    pub fn with_nvml(&mut self, gpus: usize) {
        self.set("LD_LIBRARY_PATH", LIBRARIES.display());
        self.set("STAND_IN_GPUS", gpus);
        self.set("FABRUN_SYSFS", self.path("sys").display());
    }

    /// Puts the stand-in of NCCL at this path of the sandbox.
    pub fn add_nccl(&self, path: &str) {
        self.link(path, &LIBRARIES.join("nccl.so").display().to_string());
    }

    /// Puts the stand-in of NCCL on the loader's path. Call it after `with_nvml`.
    pub fn with_nccl(&mut self) {
        self.add_nccl("nccl/libnccl.so.2");
        self.set("LD_LIBRARY_PATH", format!("{}:{}", LIBRARIES.display(), self.path("nccl").display()));
    }

    /// Gives a host three InfiniBand ports, of which the last has no cable.
    pub fn healthy_host(&self, host: &str) {
        self.bare_host(host);
        let uncabled = Card { state: "1: DOWN", physical_state: "3: Disabled", rate: 10, ..Card::rail(2) };
        for card in [Card::rail(0), Card::rail(1), uncabled] {
            self.add_port(host, &card);
            self.on_host(host, &format!("sys/class/infiniband/{}/device/current_link_width", card.name), "16");
            self.on_host(
                host,
                &format!("sys/class/infiniband/{}/device/current_link_speed", card.name),
                "32.0 GT/s PCIe",
            );
        }
    }

    /// Gives a host files of its own under `sys`, `proc` and `dev`. `with_hosts` and `Network` have it find them.
    pub fn bare_host(&self, host: &str) {
        self.on_host(host, "dev/kmsg", "6,1,0,-;NVRM: loading NVIDIA UNIX Open Kernel Module");
        self.write(&format!("{host}/variables"), format!("FABRUN_SYSFS={}\n", self.path(host).join("sys").display()));
    }

    pub fn on_host(&self, host: &str, file: &str, text: &str) {
        self.write(&format!("{host}/{file}"), format!("{text}\n"));
    }

    /// Tells one host's stand-ins such settings as `GPUS=7 BAD_SM_3=41`.
    pub fn plant(&self, host: &str, settings: &str) {
        let file = format!("{host}/variables");
        let lines: String = settings.split_whitespace().map(|setting| format!("STAND_IN_{setting}\n")).collect();
        self.write(&file, self.read_so_far(&file) + &lines);
    }

    /// Hides the machine's own NVML, if it has one, behind a file that cannot be loaded.
    pub fn without_nvml(&mut self) {
        self.write("lib/libnvidia-ml.so.1", "not a library");
        self.set("LD_LIBRARY_PATH", self.path("lib").display());
        self.set("FABRUN_SYSFS", self.path("sys").display());
    }

    /// Adds the program `pair-up`, which a stand-in for one of fabtests calls with its own arguments.
    /// As a server it listens until its client has come.
    pub fn with_pairing(&self) {
        self.program(
            "pair-up",
            r#"port=$(echo " $* " | sed -n 's/.* \(-[BP] \|-E=\)\([0-9]*\) .*/\2/p')
case " $* " in
*" -P "* | *" -u "* | *" -E=$port "[!-]*) touch "met-$port" ;;
*" -B "* | *" -E="* | " -x "*)
  "$EXE" probe 127.0.0.1 --listen --port "${port:-0}" >/dev/null &
  until rm "met-$port" 2>/dev/null; do sleep 0.01; done
  kill $! || true ;;
esac"#,
        );
    }

    /// Adds a PCI device, such as `pci0000:00/0000:00:01.0/0000:a0:00.0`, to the sandbox's sysfs.
    pub fn pci_device(&self, path: &str, nic: Option<&str>) {
        let device = self.path(&format!("sys/devices/{path}"));
        let by_address = format!("sys/bus/pci/devices/{}", path.rsplit('/').next().unwrap());
        std::fs::create_dir_all(&device).unwrap();
        for link in
            [Some(by_address), nic.map(|name| format!("sys/class/infiniband/{name}/device"))].into_iter().flatten()
        {
            std::fs::create_dir_all(self.path(&link).parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(&device, self.path(&link)).unwrap();
        }
    }

    /// The device that the launched process saw in each of eight shards, all run at once.
    pub fn devices_of_eight_shards(&self, flags: &str) -> String {
        self.write(
            "suites/s.yaml",
            "tests: {name: t, params: {n: [1, 2, 3, 4, 5, 6, 7, 8]}, memory: cuda, command: 'echo {{device}}'}",
        );
        let runs: Vec<_> = (1..=8).map(|shard| self.start(&format!("run --all --shard {shard}/8 {flags}"))).collect();
        runs.into_iter().map(|run| run.finish().exits(0).output(0, 0).trim().to_owned()).collect::<Vec<_>>().join(" ")
    }
}

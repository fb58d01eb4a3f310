//! Every public item of fabrun 0.1.0, used as a program written against it would. It must keep
//! compiling and passing as it is.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use fabrun::{
    Cluster, Counters, DeviceRecord, GroupError, GroupStatus, Harness, Hooks, ProcessRecord, RankState, RankStatus,
    Role, Shutdown, StartError, Stop, Test, WorkerGroup,
};

fn main() -> ExitCode {
    let _: [fn() -> ExitCode; 2] = [fabrun::main, fabrun::cli_main];
    let _: fn() -> Result<Cluster, Stop> = Cluster::from_env;
    let _: Harness = Harness::default();
    Harness::new()
        .case("released::tests", &["smoke"], tests)
        .case("released::groups", &["smoke"], groups)
        .case("released::errors", &["smoke"], errors)
        .case("released::traits", &["smoke"], traits)
        .main()
}

fn tests(cluster: &Cluster) -> Result<(), Stop> {
    assert_eq!(cluster.hosts(), ["localhost"]);
    let test = Test::unit("sh -c 'echo $A {{word}}'").env("A", "a").var("word", "b").key("timeout", 90);
    let processes: Vec<ProcessRecord> = cluster.run(test.clone())?;
    let process = &processes[0];
    assert_eq!((process.role, process.rank, process.host.as_str()), (Role::Host, None::<usize>, "localhost"));
    assert_eq!(process.argv, ["sh", "-c", "echo $A b"]);
    assert_eq!(process.env["A"], "a");
    assert_eq!((process.exit_code, process.signal.as_deref()), (Some(0_i32), None));
    assert_eq!((process.status.as_deref(), process.hang.as_deref()), (Some("exit 0"), None));
    assert_eq!(process.output, "a b\n");
    assert!(process.log.as_ref().is_some_and(|log: &PathBuf| log.is_file()));
    assert_eq!(process.label(), "host");
    assert_eq!(process.command_line(), "A=a sh -c 'echo $A b'");
    assert_eq!(process.device.as_ref().map(describe), None);

    let pair = cluster.run(Test::client_server("echo up", "true").key("ready", "up"))?;
    assert_eq!([pair[0].role, pair[1].role], [Role::Server, Role::Client]);
    assert_eq!(cluster.run(Test::ranks("true", 2))?[1].role.name(), Role::Rank.name());
    Ok(())
}

fn describe(device: &DeviceRecord) -> String {
    let _: (&String, usize, &Option<String>, &Option<String>) = (&device.kind, device.index, &device.uuid, &device.nic);
    device.to_string()
}

struct Calls<'a>(&'a mut Vec<&'static str>);

impl Calls<'_> {
    fn note(&mut self, name: &'static str) -> Result<(), GroupError> {
        self.0.push(name);
        Ok(())
    }
}

impl Hooks for Calls<'_> {
    fn before_start(&mut self) -> Result<(), GroupError> {
        self.note("before_start")
    }

    fn after_start(&mut self, _: &mut WorkerGroup) -> Result<(), GroupError> {
        self.note("after_start")
    }

    fn before_execute(&mut self, _: &[&str]) -> Result<(), GroupError> {
        self.note("before_execute")
    }

    fn after_poll(&mut self, _: &GroupStatus) -> Result<(), GroupError> {
        self.note("after_poll")
    }

    fn before_replace(&mut self, _: &mut WorkerGroup, _: usize) -> Result<(), GroupError> {
        self.note("before_replace")
    }

    fn after_replace(&mut self, _: &mut WorkerGroup, _: usize) -> Result<(), GroupError> {
        self.note("after_replace")
    }

    fn before_shutdown(&mut self, _: &mut WorkerGroup) -> Result<(), GroupError> {
        self.note("before_shutdown")
    }

    fn after_shutdown(&mut self, _: &GroupStatus) {
        self.0.push("after_shutdown");
    }

    fn before_abort(&mut self) {
        self.0.push("before_abort");
    }
}

fn groups(cluster: &Cluster) -> Result<(), Stop> {
    let test = Test::ranks("sleep 600", 2).key("replica_group_size", 1);
    let mut calls = Vec::new();
    let mut group: WorkerGroup<'_> = cluster.worker_group(test.clone()).with_hooks(Calls(&mut calls));
    group.start()?;
    assert_eq!(group.execute(&["true"])?.len(), 2);
    group.replace(1)?;
    let status: GroupStatus = group.poll(Duration::ZERO)?;
    assert!(!status.is_finished());
    assert_eq!((status.cause, &status.failing_groups, &status.counters), (None, &Vec::new(), &Counters::new()));
    let rank: &RankStatus = &status.ranks[1];
    assert_eq!((rank.rank, rank.local_rank, rank.node_rank, rank.replica_group), (1_usize, 0_usize, 0_usize, 1_usize));
    assert_eq!((rank.host.as_str(), rank.state, rank.restarts), ("localhost", RankState::Running, 1_u32));
    let _: (Option<u32>, &BTreeMap<String, f64>) = (rank.pid, &rank.counters);
    let _: &BTreeMap<u32, Counters> = &rank.process_counters;
    let Shutdown { status, warnings, errors, .. } = group.shutdown()?;
    assert_eq!((status.ranks[0].state, warnings, errors), (RankState::Stopped, Vec::<String>::new(), Vec::new()));
    drop(group);

    let mut group = cluster.worker_group(test).with_hooks(Calls(&mut calls));
    group.start()?;
    group.abort()?;
    drop(group);
    let expected = "before_start after_start before_execute before_replace after_replace after_poll \
                    before_shutdown after_shutdown before_start after_start before_abort";
    assert_eq!(calls.join(" "), expected);
    Ok(())
}

fn errors(cluster: &Cluster) -> Result<(), Stop> {
    assert!(matches!(cluster.run(Test::unit("false")), Err(Stop::Failed(_))));
    assert!(matches!(cluster.run(Test::unit("true").key("no_such_key", 1)), Err(Stop::Error(_))));
    assert_eq!(cluster.run(Test::unit("sh -c 'exit 61'")).err(), Some(Stop::Skipped("ENODATA".to_owned())));
    assert_eq!(Stop::allow_skip(Err::<(), _>(Stop::Skipped(String::new()))), Ok(None));

    let starts = [StartError::Failed, StartError::TimedOut, StartError::CannotFit].map(|error| error(String::new()));
    assert_eq!(starts.each_ref().map(StartError::is_retryable), [true, true, false]);
    assert_eq!(GroupError::from(starts[0].clone()), GroupError::Start(starts[0].clone()));
    assert_eq!(GroupError::from(Stop::Error(String::new())), GroupError::Stop(Stop::Error(String::new())));
    assert!(matches!(Stop::from(GroupError::RanksDead(vec![1_usize])), Stop::Failed(_)));
    assert_ne!(GroupError::AlreadyStarted, GroupError::NotRunning);

    use RankState::{Died, Errored, Finished, Running, Silent, Skipped, Stopped, TimedOut};
    assert!([Errored, Died, Silent, TimedOut].into_iter().all(RankState::is_failure));
    assert!(![Running, Finished, Skipped, Stopped].into_iter().any(RankState::is_failure));
    Ok(())
}

fn traits(_: &Cluster) -> Result<(), Stop> {
    fn is_shared<T: Send + Sync + 'static>() {}
    fn is_error<T: std::error::Error + Clone + Eq + Send + Sync + 'static>() {}
    fn is_data<T: std::fmt::Debug + Clone + serde::Serialize + serde::de::DeserializeOwned + Send + Sync>() {}
    fn is_key<T: Copy + Eq + std::hash::Hash>() {}

    is_shared::<(Cluster, Harness, Test, Shutdown)>();
    is_error::<Stop>();
    is_error::<GroupError>();
    is_error::<StartError>();
    is_data::<(ProcessRecord, DeviceRecord, GroupStatus, RankStatus, RankState, Role)>();
    is_key::<Role>();
    let device = serde_json::json!({"kind": "cuda", "index": 1, "uuid": "GPU-1", "nic": "efa0"});
    let device = serde_json::from_value(device).map_err(|error| Stop::Failed(error.to_string()))?;
    assert_eq!(describe(&device), "cuda 1 (GPU-1), NIC efa0");
    Ok(())
}

//! Cases that drive a group of ranks by themselves.

use std::cell::RefCell;
use std::time::Duration;

use fabrun::{Cluster, GroupError, GroupStatus, Harness, Hooks, RankState, StartError, Stop, Test, WorkerGroup};

const PATIENCE: Duration = Duration::from_secs(90);

fn main() -> std::process::ExitCode {
    Harness::new()
        .case("group::runs_commands_beside_its_ranks", &["smoke"], runs_commands_beside_its_ranks)
        .case("group::replaces_a_replica_group", &["smoke"], replaces_a_replica_group)
        .case("group::a_failing_hook_fails_the_start", &["smoke"], a_failing_hook_fails_the_start)
        .case("group::dead_ranks_do_not_hang_a_shutdown", &["smoke"], dead_ranks_do_not_hang_a_shutdown)
        .main()
}

struct Log<'a>(&'a RefCell<Vec<&'static str>>);

impl Hooks for Log<'_> {
    fn after_start(&mut self, _: &mut WorkerGroup) -> Result<(), GroupError> {
        self.0.borrow_mut().push("started");
        Ok(())
    }

    fn after_shutdown(&mut self, _: &GroupStatus) {
        self.0.borrow_mut().push("shut down");
    }

    fn before_abort(&mut self) {
        self.0.borrow_mut().push("aborting");
    }
}

fn runs_commands_beside_its_ranks(cluster: &Cluster) -> Result<(), Stop> {
    let log = RefCell::default();
    let mut group = cluster.worker_group(Test::ranks("sleep 600", 3)).with_hooks(Log(&log));
    group.start()?;
    assert_eq!(group.start(), Err(GroupError::AlreadyStarted));
    let outputs: String = group.execute(&["printenv", "RANK"])?.into_iter().map(|copy| copy.output).collect();
    assert_eq!(outputs, "0\n1\n2\n");
    assert!(group.shutdown()?.status.ranks.iter().all(|rank| rank.state == RankState::Stopped));
    assert_eq!(group.poll(PATIENCE).err(), Some(GroupError::NotRunning));
    assert_eq!(group.start(), Err(GroupError::AlreadyStarted));
    assert_eq!(*log.borrow(), ["started", "shut down"]);
    Ok(())
}

fn replaces_a_replica_group(cluster: &Cluster) -> Result<(), Stop> {
    let log = RefCell::default();
    let command = "sh -c 'test $RANK.$RESTART_COUNT = 2. || exec sleep 600; exit 1'";
    let mut group = cluster.worker_group(Test::ranks(command, 4).key("replica_group_size", 2)).with_hooks(Log(&log));
    group.start()?;
    let before = group.poll(PATIENCE)?;
    assert_eq!((before.cause, &before.failing_groups[..]), (Some(2), &[1][..]));
    group.replace(1)?;
    let after = group.poll(Duration::ZERO)?;
    assert!(before.ranks.iter().zip(&after.ranks).map(|(old, new)| old.pid == new.pid).eq([true, true, false, false]));
    group.abort()?;
    assert_eq!((after.cause, &log.borrow()[..]), (None, &["started", "aborting"][..]));
    Ok(())
}

fn a_failing_hook_fails_the_start(cluster: &Cluster) -> Result<(), Stop> {
    struct Refuse<'a>(&'a RefCell<Option<u32>>);
    impl Hooks for Refuse<'_> {
        fn after_start(&mut self, group: &mut WorkerGroup) -> Result<(), GroupError> {
            self.0.replace(group.poll(Duration::ZERO)?.ranks[0].pid);
            Err(Stop::Error("not today".to_owned()).into())
        }
    }
    let pid = RefCell::default();
    let started = cluster.worker_group(Test::ranks("sleep 600", 1)).with_hooks(Refuse(&pid)).start();
    assert!(matches!(started, Err(GroupError::Start(StartError::Failed(why))) if why.contains("not today")));
    cluster.run(Test::unit("test ! -e /proc/{{pid}}").var("pid", pid.take())).map(drop)
}

fn dead_ranks_do_not_hang_a_shutdown(cluster: &Cluster) -> Result<(), Stop> {
    struct Barrier;
    impl Hooks for Barrier {
        fn before_shutdown(&mut self, group: &mut WorkerGroup) -> Result<(), GroupError> {
            group.execute(&["sleep", "600"]).map(drop)
        }
    }
    let command = r#"sh -c 'test $RANK = 0 && kill -9 $$; trap "" TERM; sleep 600'"#;
    let mut group = cluster.worker_group(Test::ranks(command, 2)).with_hooks(Barrier);
    group.start()?;
    let shutdown = group.shutdown()?;
    assert_eq!((shutdown.warnings, shutdown.errors.len()), (vec!["dead: rank 0".to_owned()], 0));
    assert_eq!(shutdown.status.ranks[0].state, RankState::Died);
    Ok(())
}

//! Reaching hosts, against a real sshd.

use std::fs;

use crate::support::network::Network;
use crate::support::sshd::{Sshd, make_key};
use crate::support::{Sandbox, eventually, succeed};

crate::trials! {
    ["sshd", "ssh"] => text_arrives_byte_for_byte, one_connection_serves_every_case, the_login_environment_is_read_once,
        host_keys_are_verified, a_jump_host_brings_in_openssh, every_agent_identity_is_tried, no_ssh_program_is_needed,
        concurrent_runs_share_one_copy, an_unusable_home_has_a_remedy, many_hosts_are_paced_and_share_the_cases,
        doctor_says_what_to_fix, fixtures_unwind_in_order, shards_take_the_remote_gpus_in_turn,
        a_projects_script_is_copied;
    ["sshd", "ssh", "namespaces"] => ipv6_with_user_and_port;
    ["namespaces"] => a_command_prefix_reaches_namespaces;
}

pub const HOSTS: &str = "--ssh-config ssh_config --server a --client b --server-address 127.0.0.1";
pub const TRANSPORTS: [&str; 2] = ["ssh2", "openssh"];

fn prepend_config(sandbox: &Sandbox, lines: &str) {
    sandbox.write("ssh_config", format!("{lines}\n{}", sandbox.read("ssh_config")));
}

fn text_arrives_byte_for_byte() {
    let text = "a b 'c' \"d\" $(touch ran) `e`\nnaïve 日本 \\ *";
    let sandbox =
        Sandbox::with_test(r#"command: [sh, -c, 'printf %s "$1" > argument; printf %s "$V" > variable', -, '{{v}}']"#);
    let _sshd = Sshd::start(&sandbox, "");
    for transport in TRANSPORTS {
        sandbox
            .run(&format!("{HOSTS} --transport {transport} --set v={0} --env V={0}", shell_words::quote(text)))
            .exits(0);
        assert_eq!([sandbox.read("argument"), sandbox.read("variable")], [text; 2]);
        fs::remove_file(sandbox.path("argument")).unwrap();
    }
    assert!(!sandbox.path("ran").exists());
}

fn one_connection_serves_every_case() {
    let sandbox = Sandbox::with_suite(
        "tests:
- {name: t, params: {n: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]}, command: 'fabrun probe 127.0.0.1 --max-size 1K --port {{port}}', server: {args: --listen}}
- {name: flood, command: head -c 50000000 /dev/zero}",
    );
    let _sshd = Sshd::start(&sandbox, "");
    let ran = sandbox.run(&format!("{HOSTS} -j 12")).exits(0).says("a: 14 operations, 0 retried, 14 attempts");
    assert_eq!(sandbox.read("sshd.log").matches("Accepted publickey").count(), 2);
    assert_eq!(ran.json["retries"]["total"], serde_json::json!({"operations": 27, "retried": 0, "attempts": 27}));
    assert_eq!(fs::metadata(ran.process(12, 0)["log"].as_str().unwrap()).unwrap().len(), 50_000_000);
}

fn the_login_environment_is_read_once() {
    let sandbox = Sandbox::with_test("params: {n: [1, 2]}, command: own-tool");
    sandbox.program("own-tool", "echo $MODULE");
    let _sshd = Sshd::start(
        &sandbox,
        "ForceCommand cd $HOME; printf 'banner\\0without end'; echo noise >&2; eval \"$SSH_ORIGINAL_COMMAND\"",
    );
    sandbox.write(".profile", "echo welcome; echo >> $HOME/logins; export MODULE=loaded PATH=$HOME/bin:$PATH");
    assert_eq!(sandbox.run("--ssh-config ssh_config --server a").exits(0).output(1, 0), "loaded\n");
    assert_eq!(sandbox.read("logins"), "\n");
}

fn host_keys_are_verified() {
    let sandbox = Sandbox::with_test("command: 'true'");
    let sshd = Sshd::start(&sandbox, "");
    let (config, name) = (sandbox.read("ssh_config"), format!("[127.0.0.1]:{}", sshd.port));
    for transport in TRANSPORTS {
        let run =
            |flags: &str| sandbox.run(&format!("--ssh-config ssh_config --server a --transport {transport} {flags}"));
        sandbox.write("ssh_config", &config);
        sandbox.write("known_hosts", "");
        run("").exits(3).ends("error", "--accept-new-host-keys");
        run("--accept-new-host-keys").exits(0);
        run("").exits(0);

        // Hashed, of the host's second key type, and after a line that is not a key.
        sandbox.write("known_hosts", format!("{name} {}", sandbox.read("host_key_ecdsa.pub")));
        succeed(sandbox.tool("ssh-keygen").args(["-H", "-f", "known_hosts"]));
        sandbox.write("known_hosts", format!("rubbish\n{}", sandbox.read("known_hosts")));
        run("").exits(0);

        prepend_config(&sandbox, "StrictHostKeyChecking no");
        sandbox.write("known_hosts", "");
        run("").exits(0);
        sandbox.write("known_hosts", format!("{name} {}", sandbox.read("id.pub")));
        run("--accept-new-host-keys").exits(3).ends("error", "has changed");
    }
}

fn a_jump_host_brings_in_openssh() {
    let sandbox = Sandbox::with_test("command: 'true'");
    let _sshd = Sshd::start(&sandbox, "");
    prepend_config(&sandbox, "Host inner\nProxyJump gate");
    sandbox.fabrun("doctor --ssh-config ssh_config --hosts inner").exits(0).says("(openssh)");
    sandbox.fabrun("doctor --ssh-config ssh_config --hosts gate").exits(0).says("(ssh2)");
}

fn every_agent_identity_is_tried() {
    let mut sandbox = Sandbox::with_test("command: 'true'");
    let _sshd = Sshd::start(&sandbox, "");
    sandbox.set("SSH_AUTH_SOCK", sandbox.path("agent").display());
    let mut agent =
        sandbox.tool("ssh-agent").args(["-D", "-a", "agent"]).stdout(std::process::Stdio::null()).spawn().unwrap();
    eventually("the agent listens", || sandbox.tool("ssh-add").arg("-l").output().unwrap().status.code() == Some(1));
    for key in (0..7).map(|number| format!("wrong{number}")) {
        make_key(&sandbox, &key, "ed25519");
        succeed(sandbox.tool("ssh-add").arg(key));
    }
    fs::rename(sandbox.path("id"), sandbox.path("right")).unwrap();
    let flags = "--ssh-config ssh_config --server a --transport ssh2";
    let refused = sandbox.run(flags);
    succeed(sandbox.tool("ssh-add").arg("right"));
    let accepted = sandbox.run(flags);
    let _ = (agent.kill(), agent.wait());
    refused.exits(3).says("none of 7 keys");
    accepted.exits(0);
}

fn no_ssh_program_is_needed() {
    let mut sandbox = Sandbox::with_test("command: 'true'");
    let _sshd = Sshd::start(&sandbox, "");
    sandbox.set("PATH", "/nonexistent");
    sandbox.run(HOSTS).exits(0);
}

fn concurrent_runs_share_one_copy() {
    let sandbox = Sandbox::with_test("command: 'true'");
    let _sshd = Sshd::start(&sandbox, "");
    let copies = || {
        let directory = sandbox.path(&format!(".cache/fabrun-{}", nix::unistd::getuid()));
        fs::read_dir(directory)
            .unwrap()
            .map(|entry| std::os::unix::fs::DirEntryExt::ino(&entry.unwrap()))
            .collect::<Vec<_>>()
    };
    for run in [(); 3].map(|()| sandbox.start(&format!("run --all {HOSTS}"))) {
        run.finish().exits(0);
    }
    let first = copies();
    sandbox.run(HOSTS).exits(0);
    assert_eq!((first.len(), copies()), (1, first));
}

fn an_unusable_home_has_a_remedy() {
    let mut sandbox = Sandbox::with_test("command: 'true'");
    sandbox.set("TMPDIR", sandbox.path("tmp").display());
    sandbox.write(".cache", "a file, so that nothing can be made below it");
    let _sshd = Sshd::start(&sandbox, "");
    sandbox.run(&format!("{HOSTS} --agent-dir /proc")).exits(3).ends("error", "pass --agent-dir");
    sandbox.run(HOSTS).exits(0);
    fs::create_dir_all(sandbox.path(".cargo/bin")).unwrap();
    std::os::unix::fs::symlink(crate::support::FABRUN, sandbox.path(".cargo/bin/fabrun")).unwrap();
    sandbox.run(&format!("{HOSTS} --agent-dir /proc")).exits(0);
}

fn many_hosts_are_paced_and_share_the_cases() {
    let sandbox = Sandbox::with_test(
        "params: {n: [1, 2, 3, 4, 5, 6, 7, 8]}, ready: {after: 0}, server: 'true', client: [sh, -c, 'echo $RACK {{server_address}}']",
    );
    let _sshd = Sshd::start(&sandbox, "");
    sandbox.write(
        "hosts.yaml",
        "defaults: {env: {RACK: 1}}\nhosts:\n- n[01-14]\n- {name: 'm[1-2]', address: 'ib[8-9]', env: {RACK: 2}}",
    );
    sandbox.run("--ssh-config ssh_config --server a").exits(0);
    let ran = sandbox.run("--ssh-config ssh_config --hosts hosts.yaml --connect-timeout 90").exits(0);
    assert_eq!([&ran.process(1, 0)["host"], &ran.process(1, 1)["host"]], ["n03", "n04"]);
    assert_eq!([ran.output(0, 1), ran.output(7, 1)], ["1 127.0.0.1\n", "2 ib8\n"]);
    assert_eq!(ran.json["retries"]["total"]["retried"], 0);
}

fn doctor_says_what_to_fix() {
    let sandbox = Sandbox::with_test("command: no-such-program, remedy: fetch it");
    let _sshd = Sshd::start(&sandbox, "");
    sandbox.program("fi_info", "echo 'libfabric: 9.9'; echo 'provider: fake'");
    let doctor = |flags: &str| sandbox.fabrun(&format!("doctor --ssh-config ssh_config {flags}"));
    doctor("--hosts a")
        .exits(0)
        .says("missing no-such-program: fetch it")
        .says("libfabric: 9.9")
        .says("providers: fake");
    doctor("--hosts a --all").exits(3);
    doctor("--hosts a,b:1").exits(3).says("fix: cannot use b:1");
}

fn ipv6_with_user_and_port() {
    let (sandbox, network) = (Sandbox::with_test("command: 'true'"), Network::new(0));
    let sshd = Sshd::start_with(&sandbox, network.enter(&sandbox, 0), "::1", "");
    let user = succeed(sandbox.tool("id").arg("-un"));
    network
        .start(&sandbox, &format!("run --all --ssh-config ssh_config --server {}@[::1]:{}", user.trim(), sshd.port))
        .finish()
        .exits(0);
}

fn a_command_prefix_reaches_namespaces() {
    let (sandbox, network) = (Sandbox::new(), Network::new(2));
    network.write_hosts_file(&sandbox);
    let ran = network.start(&sandbox, "run --hosts hosts.yaml -m 'probe and smoke' -k sockets").finish().exits(0);
    assert_eq!(ran.outcomes(), ["passed", "passed", "passed", "passed", "skipped", "skipped"]);
    assert!(ran.argv(0, 1).contains(&Network::address(1)));
}

fn shards_take_the_remote_gpus_in_turn() {
    let mut sandbox = Sandbox::new();
    sandbox.with_nvml(4);
    let _sshd = Sshd::start(&sandbox, "");
    // Only the sshd, started above, still has the GPUs.
    sandbox.set("STAND_IN_GPUS", 0);
    assert_eq!(sandbox.devices_of_eight_shards(HOSTS), "0 1 2 3 0 1 2 3");
}

fn fixtures_unwind_in_order() {
    let sandbox = Sandbox::new();
    let _sshd = Sshd::start(&sandbox, "");
    crate::support::fixture_order::check(&sandbox, "--ssh-config ssh_config --server a");
}

fn a_projects_script_is_copied() {
    let sandbox = Sandbox::with_test("files: [bin/where, large], command: bin/where");
    sandbox.program("where", "wc -c < large; pwd");
    sandbox.write("large", vec![7; 5_000_000]);
    let _sshd = Sshd::start(&sandbox, "");
    for transport in TRANSPORTS {
        let ran = sandbox.run(&format!("{HOSTS} --transport {transport} --agent-dir {transport}")).exits(0);
        assert!(ran.output(0, 0).starts_with("5000000\n") && ran.output(0, 0).contains("/files-"));
    }
}

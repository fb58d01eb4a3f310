//! Reports in the programs that read them.

use serde_json::json;

use crate::support::acceptance::GPU_LOAD;
use crate::support::{Sandbox, succeed};

crate::trials! {
    ["chromium"] => hostile_output_stays_text_in_a_browser, ten_thousand_cases_are_searched_and_paged, measurements_are_drawn;
    ["chromium"] => an_acceptance_leads_with_its_hosts, only_failures_start_open;
    ["prometheus_client"] => prometheus_reads_an_acceptance;
    ["junitparser"] => hostile_output_stays_text_in_junit;
    ["cmark-gfm"] => hostile_output_stays_text_in_markdown;
}

const MARKUP: &str = "</script></pre><img src=x onerror=document.title=1> ]]> ``` [a](b) **c**";

fn hostile() -> Sandbox {
    let sandbox = Sandbox::with_test("params: {p: '<b>|`x`'}, command: [sh, -c, 'cat output; exit 1']");
    sandbox.write("output", [MARKUP.as_bytes(), b"\n\n# d\x1b[31m\x00\x1b\xff\xef\xbf\xbf\n"].concat());
    sandbox.run("--html r.html --junit-xml r.xml --markdown r.md").exits(1);
    sandbox
}

/// What is inside `<body>` after the page's script and then `script` have run, less the scripts.
fn browse(sandbox: &Sandbox, fragment: &str, script: &str) -> String {
    sandbox.write("page.html", sandbox.read("r.html").replace("</body>", &format!("<script>{script}</script></body>")));
    let mut chromium = sandbox.tool("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--no-first-run",
        "--user-data-dir=profile",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    // Chromium does not start as root otherwise.
    chromium.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
    let page =
        succeed(chromium.arg("--dump-dom").arg(format!("file://{}#{fragment}", sandbox.path("page.html").display())));
    page[page.find("<body").unwrap()..page.find("<script id=").unwrap()].to_owned()
}

fn hostile_output_stays_text_in_a_browser() {
    let page = browse(
        &hostile(),
        "",
        r#"byId("when").textContent = `${performance.getEntriesByType("resource").length} requests`"#,
    );
    assert!(
        page.contains("&lt;img src=x") && page.contains(r"# d\u{0}\u{1b}") && page.contains(">0 requests<"),
        "{page}"
    );
    assert!(!page.contains("<img") && !page.contains("<b>"));
}

fn accepted(flags: &str) -> Sandbox {
    let sandbox = Sandbox::gpu_fleet(3);
    sandbox.plant("h2", "SPEED_1=50");
    sandbox.on_host("h3", "dev/kmsg", &format!("NVRM: Xid (PCI:0000:a1:00): 79, {MARKUP}"));
    sandbox.write("suites/s.yaml", r#"tests: {name: "a\"b\\c", marks: accept, each: host, script: '[ $NAME = h1 ]'}"#);
    sandbox.accept(&format!("{GPU_LOAD} {flags}")).exits(1);
    sandbox
}

fn an_acceptance_leads_with_its_hosts() {
    let page = browse(&accepted("--html r.html"), "", "");
    let parts = [
        "Hosts: 2 bad, 1 good",
        "Findings: ",
        "&lt;img src=x",
        "Not checked: ",
        "Inventory: ",
        ">model H200, serial 1650",
    ];
    let figures = ["Expected and measured: ", "<td class=\"\">at least 187.9 TFLOPS</td><td class=\"\">104.4 TFLOPS"];
    let places: Vec<_> = parts.iter().chain(&figures).map(|text| page.find(text).expect(text)).collect();
    assert!(places.is_sorted() && !page.contains("<img"), "{places:?}");
}

fn prometheus_reads_an_acceptance() {
    let script = "from prometheus_client.parser import text_string_to_metric_families as read
for family in read(open('f.prom').read()):
    for sample in family.samples: print(sample.name, *sample.labels.values(), sample.value)";
    let samples = succeed(accepted("--prometheus f.prom").tool("/usr/bin/python3").args(["-c", script]));
    for sample in [
        "fabrun_host_verdict h2 bad 1",
        r#"fabrun_findings host h3 s::a"b\c fail 1"#,
        "h2 accept::load::gpu tensor_speed TFLOPS 104.",
    ] {
        assert!(samples.contains(sample), "{samples}");
    }
}

fn hostile_output_stays_text_in_junit() {
    let sandbox = hostile();
    succeed(sandbox.tool("junitparser").args(["merge", "r.xml", "again.xml"]));
    let again = sandbox.read("again.xml");
    assert!(again.contains(r#"failures="1""#) && again.contains("&lt;img src=x") && !again.contains("<img"), "{again}");
}

fn hostile_output_stays_text_in_markdown() {
    let page = succeed(hostile().tool("cmark-gfm").args(["--unsafe", "-e", "table", "r.md"]));
    assert!(page.contains("<table>") && page.contains("&lt;img src=x"), "{page}");
    assert!(["<img", "<b>", "<a ", "<strong", "<h1", "\x1b"].iter().all(|markup| !page.contains(markup)), "{page}");
}

fn render(cases: serde_json::Value) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("r.json", json!({"version": 1, "cases": cases}).to_string());
    sandbox.fabrun("report r.json --html r.html").exits(0);
    sandbox
}

fn ten_thousand_cases_are_searched_and_paged() {
    let case = |number| json!({"id": format!("s::t[{number}]"), "outcome": if number % 1000 == 7 { "failed" } else { "passed" }});
    let sandbox = render((0..10_000).map(case).collect());
    let page = browse(&sandbox, "", r#"byId("more").click()"#);
    assert!(page.contains("9990 passed") && page.contains("400 of 10000 matching"));
    let typing = r#"search.value = "T[30"; search.dispatchEvent(new Event("input")); document.querySelector("[value=failed]").click()"#;
    let page = browse(&sandbox, "", typing);
    assert!(page.contains("s::t[3007]") && page.contains("1 of 1 matching"), "{page}");
}

fn measurements_are_drawn() {
    let group = |size: u32| json!({"size_bytes": size, "median_time_us": size, "median_busbw_gbs": 0.5});
    let moment = json!({"relative": [1.0, 0.5], "individual": [1.0, null]});
    let sandbox = render(json!([
        {"id": "b", "groups": [group(0), group(8), group(64)]},
        {"id": "s", "straggler": {"flagged": [1], "ranks": [{"rank": 0}, {"rank": 1}], "history": [moment, moment]}},
        {"id": "w", "sweep": {"hosts": ["a", "b"], "matrix": [[null, 7], [7, null]]}},
    ]));
    let page = browse(&sandbox, "open=b&open=s&open=w", "");
    assert_eq!((page.matches("<polyline").count(), page.matches("<td").count()), (2 + 3, 4), "{page}");
    assert!(page.contains("rank 1 (flagged)") && !page.contains("NaN"));
}

fn only_failures_start_open() {
    let sandbox = Sandbox::with_test("params: {code: [0, 1]}, script: 'echo said-{{code}}; exit {{code}}'");
    sandbox.run("--html r.html").exits(1);
    let page = browse(&sandbox, "", "");
    assert!(page.contains("said-1\n") && !page.contains("said-0\n"), "{page}");
    sandbox.run("--exact s::t[0] --html r.html").exits(0);
    let marker =
        r#"byId("when").textContent = getComputedStyle(document.querySelector("details.case summary")).cursor"#;
    let page = browse(&sandbox, "", marker);
    assert!(page.contains(">pointer<") && page.contains("1 case") && !page.contains("1 cases"), "{page}");
}

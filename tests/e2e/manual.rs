//! Runs the commands of the tutorial and of the how-tos, as they stand.
//!
//! In a `console` block, each line after `$ ` is a command, which has to exit with 0 or as its comment says. Each line
//! under it has to be in its output, apart from spacing and `...`. Only the images and the namespace are the lab's.

use std::path::{Path, PathBuf};

use crate::harness::{Running, Sandbox};
use crate::manifests::With;

const IMAGES: [(&str, &str); 5] = [
    ("busybox:1.37-musl", "lab.test/busybox:1"),
    ("busybox:1.36", "lab.test/busybox:1"),
    ("busybox:1.37", "lab.test/busybox:2"),
    ("rancher/mirrored-coreos-etcd:v3.5.18", "lab.test/etcd:1"),
    ("redis:7.4", "lab.test/redis:1"),
];

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

fn for_the_lab(path: &Path) -> String {
    IMAGES.iter().fold(std::fs::read_to_string(path).unwrap(), |text, (theirs, ours)| text.replace(theirs, ours))
}

fn files_in(folder: &str) -> Vec<String> {
    let name = |entry: std::io::Result<std::fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    std::fs::read_dir(repository().join(folder)).unwrap().map(|it| format!("{folder}/{}", name(it))).collect()
}

/// Each command, with the lines that it is to print.
fn commands(page: &str) -> Vec<(&str, Vec<&str>)> {
    let blocks = page.split("```console\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let mut commands: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in blocks.flat_map(str::lines).map(str::trim).filter(|line| !line.is_empty()) {
        match line.strip_prefix("$ ") {
            Some(command) => commands.push((command, Vec::new())),
            None => commands.last_mut().unwrap().1.push(line),
        }
    }
    commands
}

fn has(line: &str, shown: &str) -> bool {
    let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let line = squeezed(line);
    shown.split("...").try_fold(&*line, |rest, part| Some(rest.split_once(&squeezed(part))?.1)).is_some()
}

fn follow(sandbox: &Sandbox, page: &str) {
    for file in ["tutorial", "rotation", "etcd"].iter().flat_map(|name| files_in(&format!("fixtures/{name}"))) {
        sandbox.file(&file, &for_the_lab(&repository().join(&file)));
    }
    let config = sandbox.run("kubectl config view --raw --flatten --minify -o json").exits(0).json();
    let config = sandbox.file("config", &config.with("/contexts/0/context/namespace", &*sandbox.namespace).to_string());
    let page = for_the_lab(&repository().join(page));
    let page = page.replace("default:default", &format!("{}:default", sandbox.namespace));
    assert!(commands(&page).len() >= 2);
    for (line, shown) in commands(&page) {
        let mut shell = sandbox.command("sh");
        shell.args(["-c", line]).env("KUBECONFIG", &config).current_dir(Path::new(&config).parent().unwrap());
        let ran = Running::start(&mut shell, "").wait();
        let output = ran.text().replace(&sandbox.namespace, "default");
        println!("$ {line}\n{output}");
        ran.exits(line.split_once("# exits ").map_or(0, |(_, code)| code.parse().unwrap()));
        let missing: Vec<_> = shown.iter().filter(|shown| !output.lines().any(|line| has(line, shown))).collect();
        assert!(missing.is_empty(), "`{line}` has not printed {missing:#?}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn tutorial() {
    follow(&Sandbox::direct(), "docs/tutorial.md");
}

#[test]
#[ignore = "needs the lab"]
fn how_tos() {
    let mut pages = files_in("docs/how-to");
    pages.retain(|page| !page.contains("drain") && page.contains(&std::env::var("PAGE").unwrap_or_default()));
    crate::harness::side_by_side(pages.len(), 2, |index| follow(&Sandbox::direct(), &pages[index]));
}

/// It cordons the lab's only node, so it runs alone.
#[test]
#[ignore = "needs the lab"]
fn alone_the_drain_of_a_node() {
    let sandbox = Sandbox::direct();
    let _controller = sandbox.start_webhook();
    follow(&sandbox, "docs/how-to/drain-a-node.md");
}

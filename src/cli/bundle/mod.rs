//! `fabprov bundle`

mod sources;

use std::fs::File;
use std::io::{BufWriter, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use clap::Args;
use fabprov_fleet::engine::Fleet;
use fabprov_fleet::events::{EventKind, Events};
use fabprov_fleet::secrets::{mask, to_masked_json};
use fabprov_fleet::transport::CallOptions;
use fabprov_host::system::files::IoContext;
use fabprov_model::error::{Context, Result};
use fabprov_protocol::request::{Ping, RunJob};
use fabprov_protocol::{Ending, Job};
use fabprov_validate::{Suite, Target};
use flate2::write::GzEncoder;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use sources::SOURCES;

use super::suites::SuiteOptions;
use super::{Exit, Hosts, connector, print, print_json, validate};
use crate::runs::{Command, Ending as RunEnding, Run, Store};
use crate::ui;

const HOSTS_AT_ONCE: usize = 16;
/// NVIDIA's script takes minutes on a healthy host.
const SOURCE_LIMIT: Duration = Duration::from_secs(900);
const FOLDER: &str = "fabprov-bundle";

#[derive(Args)]
pub struct Bundle {
    #[command(flatten)]
    hosts: Hosts,

    /// The archive to write [default: fabprov-bundle-TIME.tar.gz]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

struct Archive(tar::Builder<GzEncoder<File>>);

impl Archive {
    fn add(&mut self, name: &str, size: u64, content: impl Read) -> Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        self.0
            .append_data(&mut header, format!("{FOLDER}/{name}"), content)
            .context("writing the archive")
    }

    fn add_text(&mut self, name: &str, text: &str) -> Result<()> {
        self.add(name, text.len() as u64, text.as_bytes())
    }

    /// Its findings as text, as JSON and as a report.
    fn add_run(&mut self, folder: &str, run: &Run) -> Result<()> {
        let findings = run.validation.as_ref().map(ui::findings::render).unwrap_or_default();
        self.add_text(&format!("{folder}/findings.txt"), &ui::text::printable(&findings))?;
        let json = to_masked_json(&run.validation, true).context("encoding the findings")?;
        self.add_text(&format!("{folder}/findings.json"), &json)?;
        // Masked before the page escapes it. Tasks' diffs are not for a vendor.
        let json = to_masked_json(run, false).context("encoding the run")?;
        let mut run: Run = serde_json::from_str(&json).context("encoding the run")?;
        run.hosts.iter_mut().for_each(|host| host.tasks.clear());
        self.add_text(
            &format!("{folder}/report.html"),
            &ui::report::render(&run, None, &Default::default())?,
        )
    }
}

/// On disk, as a bug report can be larger than memory should be. A script that fails says so in its file.
async fn gather(target: &Target, script: &str, as_root: bool) -> Result<File> {
    let file = tempfile::tempfile().context("making a temporary file")?;
    let writer = BufWriter::new(file.try_clone().context("making a temporary file")?);
    let spool = Arc::new(Mutex::new((writer, Ok(()))));
    let sink = spool.clone();
    let write = Arc::new(move |line: String| {
        let (writer, result) = &mut *sink.lock();
        if result.is_ok() {
            *result = writeln!(writer, "{}", mask(&line));
        }
    });
    let job = Job { merge_stderr: true, ..Job::new(["/bin/sh", "-c", script], SOURCE_LIMIT) };
    let options = CallOptions { as_root, progress: Some(write.clone()) };
    let end = target.handle.call_with(RunJob(job), &options).await;
    match end.map(|end| end.ending) {
        Ok(Ending::Exited(0)) => {}
        Ok(ending) => {
            write(format!("fabprov: this {ending}{}", if as_root { "" } else { ", without root" }))
        }
        Err(error) => write(format!("fabprov: this is not whole: {error}")),
    }
    let (writer, result) = &mut *spool.lock();
    std::mem::replace(result, Ok(()))
        .and_then(|()| writer.flush())
        .context("writing a temporary file")?;
    Ok(file)
}

async fn gather_all(target: &Target, events: &Events) -> Result<Vec<(String, File)>> {
    let as_root = CallOptions { as_root: true, progress: None };
    let as_root = target.handle.call_with(Ping, &as_root).await.is_ok();
    let mut files = Vec::new();
    for (name, script) in SOURCES {
        events.emit(&target.name, "bundle", EventKind::Started(format!("reading {name}")));
        files.push((
            format!("hosts/{}/{name}", target.name),
            gather(target, script, as_root).await?,
        ));
    }
    events.emit(&target.name, "bundle", EventKind::Ended(None));
    Ok(files)
}

impl Bundle {
    pub(super) async fn run(self, json: bool) -> Result<Exit> {
        let mut project = self.hosts.load()?;
        let (suites, connector) = (SuiteOptions::default().load(Some(&project))?, connector()?);
        let (settings, events) = (&suites.settings, connector.events());
        let fleet = Fleet::reaching_nodes(&mut project, &settings.profiles, &connector).await?;
        let mut run = Run { ending: RunEnding::Finished, ..Run::begin(0, Command::Validate) };
        let path = self
            .output
            .unwrap_or_else(|| format!("{FOLDER}-{}.tar.gz", run.started.replace(':', "")).into());
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)
            .at("create", &path)?;
        let mut archive = Archive(tar::Builder::new(GzEncoder::new(file, Default::default())));

        run.hosts = fleet.survey().await;
        let targets = fleet.targets();
        let readings =
            fabprov_validate::measure(&targets, &[Suite::Health], settings, false, &events).await;
        let validation =
            validate::judge(&readings, &run.hosts, &[Suite::Health], &suites).conclude();
        (run.exit_code, run.states) = (Some(Exit::from(validation.verdict).code()), fleet.states());
        run.validation = Some(validation);
        archive.add_run("health-now", &run)?;
        let store = Store::beside(self.hosts.path());
        let is_of_these = |it: &Run| {
            it.validation.is_some() && run.hosts.iter().any(|host| it.host(&host.name).is_some())
        };
        if let Some(last) =
            store.ids().into_iter().rev().filter_map(|id| store.load(id).ok()).find(is_of_these)
        {
            archive.add_run(&format!("run-{}", last.id), &last)?;
        }
        let mut gathered = stream::iter(&targets)
            .map(|it| gather_all(it, &events))
            .buffer_unordered(HOSTS_AT_ONCE);
        while let Some(files) = gathered.next().await {
            for (name, mut file) in files? {
                let size = file.stream_position().and_then(|size| file.rewind().map(|()| size));
                archive.add(&name, size.context("reading a temporary file")?, file)?;
            }
        }
        archive.0.into_inner().and_then(GzEncoder::finish).at("write", &path)?;
        fleet.close().await;

        let exit = Exit::of_hosts(&run.hosts);
        if json {
            print_json(json!({"path": path, "hosts": run.hosts}), exit);
        } else {
            let hosts = ui::text::count(targets.len(), "host");
            print(&format!(
                "{}Wrote {} with {hosts}\n",
                ui::tasks::problems(&run.hosts),
                path.display()
            ));
        }
        Ok(exit)
    }
}

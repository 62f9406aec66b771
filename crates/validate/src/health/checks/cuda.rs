//! The CUDA releases of the driver, the toolkit and torch. Within one major release they mix.

use fabprov_model::bench::gpu::DriverStatus;

use super::version;
use crate::health::Host;
use crate::{Code, Finding};

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    let Some(software) = host.software() else { return };
    if let Some(Err(why)) = &software.python {
        let fix = "mend that interpreter, or name another as `python` under [suites.deepep]";
        found.push(host.unknown("the Python packages", why).fix(fix));
    }
    let major = |release: &str| version(release).first().copied();
    let torch = software.installed().and_then(|installed| installed.torch_cuda.as_deref());
    let toolkit = software.toolkit.as_deref();
    if let (Some(torch), Some(toolkit)) = (torch, toolkit)
        && major(torch) != major(toolkit)
    {
        let evidence = format!("torch was built for CUDA {torch}, but nvcc is {toolkit}");
        let index = format!("https://download.pytorch.org/whl/cu{}", toolkit.replace('.', ""));
        let fix = format!("install torch with `--index-url {index}`");
        found.push(host.finding(Code::TOOLKIT_MISMATCH, evidence).fix(fix));
    }
    let Some(Ok(DriverStatus::Working { cuda: Some(newest), .. })) = host.driver else { return };
    let (newest, minor) = (u64::from(newest.unsigned_abs()) / 1000, newest % 1000 / 10);
    for (what, release) in [("torch was built for", torch), ("the toolkit is", toolkit)] {
        if let Some(release) = release.filter(|release| major(release) > Some(newest)) {
            let evidence = format!("{what} CUDA {release}; the driver runs up to {newest}.{minor}");
            found.push(host.finding(Code::CUDA_TOO_NEW, evidence));
        }
    }
}

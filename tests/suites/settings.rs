//! `[suites.NAME]` tables.

use fabprov_validate::SuiteSettings;

#[test]
fn a_setting_that_would_disable_a_check_is_refused() {
    for (text, reason) in [
        ("rdma.floors.rdma_write_host = 0", "above 0"),
        ("rdma.floors.gemm = 5", "does not measure"),
        ("rdma.line_rate = nan", "above 0"),
        ("rdma.tolerance = 1.0", "between 0 and 1"),
        ("rdma.queue_pairs = 0", "expected 1 to 64"),
        ("rdma.duration = '0s'", "is not a time"),
        ("nccl.max_bytes = '1K'", "expected 1M to 64G"),
        ("gpu.brun = '1m'", "unknown field `brun`"),
        ("rmda.depth = 1", "unknown field `rmda`"),
    ] {
        let error = toml::from_str::<SuiteSettings>(text).unwrap_err();
        assert!(error.message().contains(reason), "{text}: {error}");
    }
}

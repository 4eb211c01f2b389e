# A GitHub Actions workflow for a repository that holds speechkit: copy it into .github/workflows/.
# It needs no corpus, GPU or compiler.
name: smoke test
on: [push, pull_request]
jobs:
  tiny:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.13"}
      - run: pip install .
      - run: speechkit run -c tiny --stage 0 --stop-stage 5
      - name: Fail if the model did not learn
        run: |
          speechkit wer data/test/text exp/tiny/attention_rescoring/text --json > wer.json
          python -c 'import json; wer = json.load(open("wer.json"))["wer"]; assert wer < 10, wer'
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: report, path: exp/tiny/report.html}

"""Run and record episodes, in this process or on workers."""

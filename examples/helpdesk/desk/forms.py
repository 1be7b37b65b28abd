from django import forms


class RefundForm(forms.Form):
    reason = forms.CharField(label="What went wrong?", max_length=500)
